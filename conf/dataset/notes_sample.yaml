# @package _global_
# Model-written posts, with pairs of posts on one subject.
defaults:
  - files
  - _self_

dataset:
  task: notes
  train: sample://notes/notes.tsv
  pairs: sample://notes/pairs.tsv
  dev_pairs: sample://notes/dev_pairs.tsv
  test_pairs: sample://notes/test_pairs.tsv

trainer:
  batch_size: 8
  epochs: 3
  least_updates: 0  # the demo stays short
  select: last  # in so small a pool recall is full from the start, and a tie would keep the first epoch
