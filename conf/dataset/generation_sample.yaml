# @package _global_
# A small model-written and model-labelled sample: orders at a café, as JSON.
defaults:
  - files
  - _self_

dataset:
  task: generation
  train: sample://generation/train.jsonl
  dev: sample://generation/dev.jsonl
  test: sample://generation/test.jsonl

trainer:
  batch_size: 4
  least_updates: 0  # the demo stays short
