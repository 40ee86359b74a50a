# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: masked_lm_sample

task:
  _target_: nlpexp.tasks.masked_lm.MaskedLM
  max_length: null  # tokens; by default 256, or what the model has room for
  min_characters: 0  # shorter training passages are skipped
  mask_share: 0.15
  max_masked: 72
  whole_words: true
  sentence_order: false

dataset:
  columns:
    id: null
    text: null

trainer:
  epochs: 1

optimizer:
  weight_decay: 0.01

scheduler:
  warmup_ratio: 0.05

lora_targets: [all]

rates:
  full: 5.0e-5
