# @package _global_
# SMedBERT with the settings of its script: python train.py experiment=smedbert
# Its paper has others. See docs/originals.md.
defaults:
  - override /task: knowledge
  - override /dataset: medkg_zh
  - override /model: bert_base_chinese
  - override /adapter: full

task:
  max_length: 512
  min_characters: 129
  min_chinese_share: 0.5
  whole_words: false
  neighbours: 7
  ranking: global
  inject_share: 0
  neighbour_weight: 1
  mention_weight: 0
  tag_weight: 0
  cosine_scale: 1
  opening_share: 0
  new_lr: ${optimizer.lr}

trainer:
  epochs: 1
  batch_size: 1024
  precision: fp32
  derive: []

rates:
  full: 6.0e-5
