# @package _global_
# The ERNIE 3.0 script on CLUE: python train.py experiment=ernie_clue dataset=clue_tnews
# Epochs, rate, length and batch size are the data set's. See docs/originals.md.
defaults:
  - override /task: classification
  - override /dataset: clue_afqmc
  - override /model: ernie_3_medium
  - override /adapter: full

task:
  head: linear
  pooling: head
  head_start: random
  learn_names: false
  margin: 0
  word_counts: false
  calibrated: false
  unknown_share: 0

trainer:
  precision: fp32
  select: last
  derive: []

optimizer:
  weight_decay: 0  # its presets say 0.01, in a block that it never reads

scheduler:
  warmup_ratio: 0
