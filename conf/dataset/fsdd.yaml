# @package _global_
# The Free Spoken Digit Dataset. The test speaker is in neither train nor dev.
defaults:
  - files
  - _self_

dataset:
  task: speech
  train: $NLPEXP_DATA/fsdd/train.jsonl
  dev: $NLPEXP_DATA/fsdd/dev.jsonl
  test: $NLPEXP_DATA/fsdd/test.jsonl

task:
  speeds: [0.9, 1.0, 1.1]

trainer:
  epochs: 6
