# @package _global_
# STS-B: similarity from 0 to 5.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/stsb/train.tsv
  dev: $NLPEXP_DATA/stsb/dev.tsv
  test: $NLPEXP_DATA/stsb/test.tsv

task:
  problem: regression
