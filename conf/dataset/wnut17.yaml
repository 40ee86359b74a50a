# @package _global_
# WNUT-17 emerging entities.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/wnut17/wnut17train.conll
  dev: $NLPEXP_DATA/wnut17/emerging.dev.conll
  test: $NLPEXP_DATA/wnut17/emerging.test.annotated

trainer:
  epochs: 5
