# @package _global_
# What the CLUE presets share, from the ERNIE 3.0 recipe. Its rates are for adapter=full.
defaults:
  - /dataset/files
  - _self_

dataset:
  task: classification
  optional_test: true

task:
  max_length: 128
  long_inputs: truncate

optimizer:
  weight_decay: 0.01
