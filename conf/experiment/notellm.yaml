# @package _global_
# NoteLLM with its published settings: python train.py experiment=notellm dataset=notes_vispub
defaults:
  - override /task: notes

task:
  title_tokens: 20
  body_tokens: 80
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

trainer:
  epochs: 1
  batch_size: 64
