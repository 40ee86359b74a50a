# @package _global_
# 160 long rows.
trainer:
  epochs: 2
  batch_size: 8
