# bert-base-chinese with LoRA on six CLUE tasks, briefly: the presets' own epochs take a GPU.
# CLUE withholds its test labels, so the scores are on dev, as the published ones are. Dev chooses nothing.
defaults:
  - train
  - _self_
  - length: ${dataset}
  - override task: classification
  - override dataset: clue_afqmc

dataset:
  test: null

trainer:
  eval_every: 10000
  select: last

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: clue_wsc,clue_csl,clue_ocnli,clue_tnews,clue_iflytek,clue_afqmc
