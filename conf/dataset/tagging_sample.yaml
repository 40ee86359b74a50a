# @package _global_
# A small model-written and model-labelled sample: people, places and organisations.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: sample://tagging/train.txt
  dev: sample://tagging/dev.txt
  test: sample://tagging/test.txt

trainer:
  epochs: 12
  eval_every: 20
