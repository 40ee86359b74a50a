# @package _global_
# SNIPS intents.
defaults:
  - files
  - _self_

dataset:
  task: classification
  train: $NLPEXP_DATA/snips/train/seq.in
  dev: $NLPEXP_DATA/snips/dev/seq.in
  test: $NLPEXP_DATA/snips/test/seq.in
