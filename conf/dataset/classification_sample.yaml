# @package _global_
# A small model-written and model-labelled sample: what is a customer's message about?
defaults:
  - files
  - _self_

dataset:
  task: classification
  train: sample://classification/train.tsv
  dev: sample://classification/dev.tsv
  test: sample://classification/test.tsv

task:
  template: "{text} This is about {mask}."

trainer:
  epochs: 15
  eval_every: 20
