# @package _global_
# Plugin-tuning's script on CoNLL-2003: python train.py experiment=plugin_tuning
# It tunes LoRA of rank and alpha 8. Add adapter=plugin for its sibling with a prefix. See docs/originals.md.
defaults:
  - override /task: tagging
  - override /model: roberta_base
  - override /adapter: lora
  - override /dataset: conll2003

seed: 0

task:
  head: label_words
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

lora_targets: [query, value]
