# @package _global_
# MRPC: paraphrase. Dev is drawn from train.
defaults:
  - suite/glue
  - _self_

dataset:
  train: $NLPEXP_DATA/mrpc/msr_paraphrase_train.txt
  test: $NLPEXP_DATA/mrpc/msr_paraphrase_test.txt

task:
  template: "{mask} {text} {text_pair}"

trainer:
  metric: f1
