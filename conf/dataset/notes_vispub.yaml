# @package _global_
# IEEE VIS papers, related by citation. Dev is the papers of 2014 with what they cite, and test those of 2015.
defaults:
  - files
  - _self_

dataset:
  task: notes
  train: $NLPEXP_DATA/notes_vispub/papers.csv
  pairs: $NLPEXP_DATA/notes_vispub/citations.tsv
  split_by: Year
  dev_values: [2014]
  test_values: [2015]
  columns:
    id: Paper DOI
    category: Conference

task:
  max_new_tokens: 32

trainer:
  epochs: 1
