# @package _global_
# SNIPS slot filling.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/snips/train/seq.in
  dev: $NLPEXP_DATA/snips/dev/seq.in
  test: $NLPEXP_DATA/snips/test/seq.in
