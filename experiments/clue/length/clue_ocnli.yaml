# @package _global_
# 3,000 rows.
trainer:
  epochs: 1
  batch_size: 8
