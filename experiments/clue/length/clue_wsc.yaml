# @package _global_
# 160 short rows.
trainer:
  epochs: 5
  batch_size: 8
