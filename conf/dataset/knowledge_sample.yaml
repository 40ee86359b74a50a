# @package _global_
# A model-written graph of dishes, and passages about them.
defaults:
  - files
  - _self_

dataset:
  task: knowledge
  train: sample://knowledge/train.txt
  dev: sample://knowledge/dev.txt
  test: sample://knowledge/test.txt
  triples: sample://knowledge/triples.tsv
  types: sample://knowledge/types.tsv

trainer:
  batch_size: 8
  epochs: 10
  least_updates: 0  # the demo stays short
