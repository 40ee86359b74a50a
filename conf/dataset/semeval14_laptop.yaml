# @package _global_
# SemEval-2014 laptop aspects with their polarity. For the terms alone, add task.merge_types=aspect.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/semeval14_laptop/train.txt
  dev: $NLPEXP_DATA/semeval14_laptop/dev.txt
  test: $NLPEXP_DATA/semeval14_laptop/test.txt

trainer:
  epochs: 5
