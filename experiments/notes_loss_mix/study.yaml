# What the weight of categories and tags costs in retrieval. The page's table of all scores shows what it buys.
# A sentence encoder reads titles and keywords alone, so that a job takes three minutes on one core.
defaults:
  - train
  - _self_
  - override task: notes
  - override dataset: notes_vispub
  - override model: all_minilm_l6_v2

baselines: false

task:
  body_tokens: 0

trainer:
  batch_size: 32
  max_steps: 60
  eval_every: 60

optimizer:
  lr: 3.0e-3

sweep:
  baseline: task.generation_weight=0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.generation_weight: 0,0.1,1
      seed: 1,2
