# @package _global_
# TNEWS: the topic of a headline.
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_tnews/train.json
  dev: $NLPEXP_DATA/clue_tnews/dev.json
  test: $NLPEXP_DATA/clue_tnews/test.json

task:
  template: "{mask}类新闻：{text}"
  submission: tnews11_predict.json

trainer:
  epochs: 3
  batch_size: 32

rates:
  full: 5.0e-5
