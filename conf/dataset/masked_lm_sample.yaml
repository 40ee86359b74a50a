# @package _global_
# Model-written passages about dishes: those of the knowledge sample, without its graph.
defaults:
  - files
  - _self_

dataset:
  task: masked_lm
  train: sample://knowledge/train.txt
  dev: sample://knowledge/dev.txt
  test: sample://knowledge/test.txt

trainer:
  batch_size: 8
  epochs: 5
  least_updates: 0  # the demo stays short
