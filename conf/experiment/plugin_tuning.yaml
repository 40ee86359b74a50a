# @package _global_
# Plugin-tuning on CoNLL-2003 with its published settings: python train.py experiment=plugin_tuning
defaults:
  - override /task: tagging
  - override /model: roberta_base
  - override /adapter: plugin
  - override /dataset: conll2003

task:
  label_words: conll2003
  objective: vocabulary
  decoding: argmax
  max_length: 128
  boundaries: learned
  span_bonus: 0

trainer:
  epochs: 10
  batch_size: 16
  clip: 0
  derive: []

optimizer:
  lr: 1.0e-3
