# @package _global_
# 2,000 rows of 119 classes.
trainer:
  epochs: 1
  batch_size: 8
