# @package _global_
# CoNLL-2003 named entities.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/conll2003/train.txt
  dev: $NLPEXP_DATA/conll2003/dev.txt
  test: $NLPEXP_DATA/conll2003/test.txt

trainer:
  epochs: 1
