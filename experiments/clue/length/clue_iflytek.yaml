# @package _global_
# 2,000 long rows.
trainer:
  epochs: 1
  batch_size: 16
