# @package _global_
# AFQMC: do two questions mean the same?
defaults:
  - suite/clue
  - _self_
  - override /model: bert_base_chinese

dataset:
  train: $NLPEXP_DATA/clue_afqmc/train.json
  dev: $NLPEXP_DATA/clue_afqmc/dev.json
  test: $NLPEXP_DATA/clue_afqmc/test.json

task:
  submission: afqmc_predict.json

trainer:
  epochs: 1
  batch_size: 32

rates:
  full: 3.0e-5
