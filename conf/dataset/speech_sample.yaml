# @package _global_
# Model-written phrases, spoken by the espeak-ng synthesiser.
defaults:
  - files
  - _self_

dataset:
  task: speech
  train: sample://speech/train.tsv
  dev: sample://speech/dev.tsv
  test: sample://speech/test.tsv

trainer:
  epochs: 6
  least_updates: 0  # the demo stays short
