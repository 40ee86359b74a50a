# @package _global_
# QQP: duplicate questions.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/qqp/train.tsv
  dev: $NLPEXP_DATA/qqp/dev.tsv
  test: $NLPEXP_DATA/qqp/test.tsv
  columns:
    label: is_duplicate

task:
  template: "{mask} {text} {text_pair}"

trainer:
  metric: f1
