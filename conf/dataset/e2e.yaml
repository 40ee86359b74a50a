# @package _global_
# The E2E challenge: facts about a restaurant, to a sentence. An input has many references.
defaults:
  - files
  - _self_

dataset:
  task: generation
  train: $NLPEXP_DATA/e2e/train.csv
  dev: $NLPEXP_DATA/e2e/dev.csv
  test: $NLPEXP_DATA/e2e/test.csv

task:
  main_score: bleu
