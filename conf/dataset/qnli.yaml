# @package _global_
# QNLI: does the sentence answer the question?
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/qnli/train.tsv
  dev: $NLPEXP_DATA/qnli/dev.tsv
  test: $NLPEXP_DATA/qnli/test.tsv
  columns:
    text: question
    text_pair: sentence

task:
  template: "{mask} ? {text} {text_pair}"
