# @package _global_
# 7,804 short rows.
trainer:
  epochs: 1
  batch_size: 16
