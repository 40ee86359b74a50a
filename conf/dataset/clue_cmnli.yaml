# @package _global_
# CMNLI: inference.
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_cmnli/train.json
  dev: $NLPEXP_DATA/clue_cmnli/dev.json
  test: $NLPEXP_DATA/clue_cmnli/test.json

task:
  submission: cmnli_predict.json

trainer:
  epochs: 4
  batch_size: 32

rates:
  full: 2.0e-5
