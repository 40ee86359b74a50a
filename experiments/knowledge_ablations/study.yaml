# What a graph gives a tagger with 100 passages: nothing, its names as a lexicon, a pre-trained backbone, or both.
defaults:
  - train
  - _self_
  - override task: tagging
  - override dataset: cmedqaner

dataset:
  limit: 100

stages:
  # One for all seeds. For the paper's ablations, add one such as experiment=ablation/infusion.
  medkg: task=knowledge dataset=medkg_zh trainer.batch_size=4 trainer.max_steps=500 trainer.eval_every=250 seed=1

sweep:
  baseline: bert-base-chinese task.lexicon=null

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      model.name: google-bert/bert-base-chinese,stage:medkg
      task.lexicon: null,$NLPEXP_DATA/medkg_zh/types.tsv
      seed: 1,2,3
