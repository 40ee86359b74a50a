# @package _global_
# Plugin-tuning on CoNLL-2003 with its published settings: python train.py experiment=plugin_tuning
defaults:
  - override /task: tagging
  - override /model: roberta_base
  - override /dataset: conll2003

task:
  label_words: conll2003
  objective: vocabulary
  decoding: argmax
  max_length: 128

trainer:
  epochs: 10
  derive: []

optimizer:
  lr: 1.0e-3
