# What the weight of the generation loss costs in retrieval. The page's table of all scores shows what it buys.
defaults:
  - train
  - _self_
  - override task: notes
  - override dataset: notes_vispub

sweep:
  baseline: task.generation_weight=0

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.generation_weight: 0,0.01,0.1,1
      seed: 1,2,3
