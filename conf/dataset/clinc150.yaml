# @package _global_
# CLINC150: 150 intents, with 50 training queries each.
defaults:
  - files
  - _self_

dataset:
  task: classification
  train: $NLPEXP_DATA/clinc150/train.jsonl
  dev: $NLPEXP_DATA/clinc150/dev.jsonl
  test: $NLPEXP_DATA/clinc150/test.jsonl
