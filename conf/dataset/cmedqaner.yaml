# @package _global_
# Chinese medical entities, by character.
defaults:
  - files
  - _self_
  - override /model: bert_base_chinese

dataset:
  task: tagging
  train: $NLPEXP_DATA/cmedqaner/train.txt
  dev: $NLPEXP_DATA/cmedqaner/dev.txt
  test: $NLPEXP_DATA/cmedqaner/test.txt

trainer:
  epochs: 5
