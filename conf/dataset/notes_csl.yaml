# @package _global_
# Abstracts of Chinese papers. There are no pairs.
defaults:
  - files
  - _self_

dataset:
  task: notes
  train: $NLPEXP_DATA/notes_csl/train.tsv
  dev: $NLPEXP_DATA/notes_csl/dev.tsv
  test: $NLPEXP_DATA/notes_csl/test.tsv
  columns:
    title: 0
    body: 1
    tags: 2
    category: 4

task:
  tag_separator: _

trainer:
  epochs: 1
