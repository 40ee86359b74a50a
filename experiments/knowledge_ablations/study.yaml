# What a graph gives a tagger with 100 passages: nothing, its names as a lexicon, a pre-trained backbone, or both.
defaults:
  - train
  - _self_
  - override task: tagging
  - override dataset: cmedqaner

dataset:
  limit: 100

trainer:
  eval_every: 1000  # only at the end: a pass over dev costs as much as an epoch

stages:
  # One for all seeds. For the paper's method, add experiment=ablation/none to it.
  medkg: task=knowledge dataset=medkg_zh dataset.dev_share=0.004 trainer.batch_size=4 trainer.max_steps=300 trainer.eval_every=300 seed=1

sweep:
  baseline: Plain
  names:
    - Plain=google-bert/bert-base-chinese task.lexicon=null
    - Lexicon=google-bert/bert-base-chinese types.tsv
    - Backbone=stage:medkg task.lexicon=null
    - Both=stage:medkg types.tsv

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.name: google-bert/bert-base-chinese,stage:medkg
      task.lexicon: null,$NLPEXP_DATA/medkg_zh/types.tsv
      seed: 1,2,3
