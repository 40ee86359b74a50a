# @package _global_
# RTE: entailment.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/rte/train.tsv
  dev: $NLPEXP_DATA/rte/dev.tsv
  test: $NLPEXP_DATA/rte/test.tsv

task:
  template: "{mask} {text} {text_pair}"
