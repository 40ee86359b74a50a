# @package _global_
# IFLYTEK: the category of an app.
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_iflytek/train.json
  dev: $NLPEXP_DATA/clue_iflytek/dev.json
  test: $NLPEXP_DATA/clue_iflytek/test.json

task:
  submission: iflytek_predict.json

trainer:
  epochs: 3
  batch_size: 16

rates:
  full: 5.0e-5
