# @package _global_
# MNLI, matched: inference.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/mnli/train.tsv
  dev: $NLPEXP_DATA/mnli/dev_matched.tsv
  test: $NLPEXP_DATA/mnli/test_matched.tsv

task:
  template: "{mask}?{text}{text_pair}"
