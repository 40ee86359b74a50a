# @package _global_
# SST-2: sentiment.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/sst2/train.tsv
  dev: $NLPEXP_DATA/sst2/dev.tsv
  test: $NLPEXP_DATA/sst2/test.tsv

task:
  template: "It was {mask} . {text}"
