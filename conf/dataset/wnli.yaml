# @package _global_
# WNLI: entailment.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/wnli/train.tsv
  dev: $NLPEXP_DATA/wnli/dev.tsv
  test: $NLPEXP_DATA/wnli/test.tsv

task:
  template: "{mask} {text} {text_pair}"
