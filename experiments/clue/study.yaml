# LoRA against full tuning on the seven CLUE tasks. CLUE withholds its test labels, so the tables give dev scores.
defaults:
  - train
  - _self_
  - override task: classification

sweep:
  baseline: full

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      dataset: clue_afqmc,clue_cmnli,clue_csl,clue_iflytek,clue_ocnli,clue_tnews,clue_wsc
      adapter: full,lora
      seed: 1,2,3
