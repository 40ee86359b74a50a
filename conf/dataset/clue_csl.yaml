# @package _global_
# CSL: are all the keywords genuine?
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_csl/train.json
  dev: $NLPEXP_DATA/clue_csl/dev.json
  test: $NLPEXP_DATA/clue_csl/test.json
  columns:
    text: keyword
    text_pair: abst

task:
  max_length: 256
  submission: csl_predict.json

trainer:
  epochs: 8
  batch_size: 64

rates:
  full: 5.0e-5
