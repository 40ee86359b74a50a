# @package _global_
# What the GLUE presets share, from Plugin-tuning's sentence tasks.
defaults:
  - /dataset/files
  - _self_

dataset:
  task: classification
  optional_test: true

task:
  max_length: 128
  long_inputs: truncate

scheduler:
  warmup_ratio: 0.06

rates:
  full: 5.0e-5
