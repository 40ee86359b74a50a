# @package _global_
# CoLA: is the sentence grammatical?
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/cola/train.tsv
  dev: $NLPEXP_DATA/cola/dev.tsv
  test: $NLPEXP_DATA/cola/test.tsv
  columns:
    text: 3
    label: 1

task:
  template: "Grammar is {mask} {text}"

trainer:
  metric: matthews
