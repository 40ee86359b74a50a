# @package _global_
# NoteLLM, trained as in its paper and decoded as in its script: python train.py experiment=notellm dataset=notes_vispub
# It has a small model with LoRA; notellm_7b tunes the published one whole. See docs/originals.md.
defaults:
  - override /task: notes
  - override /model: smollm2_135m
  - override /adapter: lora

task:
  title_tokens: 20
  body_tokens: 80
  category_levels: 100  # all
  own_pairs: false
  pooling: last
  dimensions: 128
  fitted_start: false
  generation_weight: 0.01
  constrain_categories: false
  constrain_tags: false
  keep_popularity: false
  correct_prior: false
  lexical_weight: 0
  link_weight: 0
  tag_count: 5
  max_new_tokens: 2048
  repetition_penalty: 1.2

trainer:
  epochs: 1
  batch_size: 64
  eval_every: 1750
  derive: []

optimizer:
  weight_decay: 0.001

rates:
  full: 3.0e-6
