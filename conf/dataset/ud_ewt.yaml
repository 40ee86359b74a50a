# @package _global_
# UD English EWT parts of speech. It trains on the treebank's dev file, and holds out a share of that as dev.
defaults:
  - files
  - _self_

dataset:
  task: tagging
  train: $NLPEXP_DATA/ud_ewt/en_ewt-ud-dev.conllu
  test: $NLPEXP_DATA/ud_ewt/en_ewt-ud-test.conllu

trainer:
  epochs: 5
