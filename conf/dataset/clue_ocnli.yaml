# @package _global_
# OCNLI: inference.
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_ocnli/train.50k.json|train.json
  dev: $NLPEXP_DATA/clue_ocnli/dev.json
  test: $NLPEXP_DATA/clue_ocnli/test.json

task:
  submission: ocnli_50k_predict.json

trainer:
  epochs: 6
  batch_size: 64

rates:
  full: 5.0e-5
