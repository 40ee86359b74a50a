# @package _global_
# CLUEWSC 2020: does the pronoun mean the noun?
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_wsc/train.json
  dev: $NLPEXP_DATA/clue_wsc/dev.json
  test: $NLPEXP_DATA/clue_wsc/test.json
  columns:
    spans: target

task:
  mark_spans: true
  submission: cluewsc11_predict.json

trainer:
  epochs: 50
  batch_size: 16

rates:
  full: 3.0e-5
