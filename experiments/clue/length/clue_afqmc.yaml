# @package _global_
# About half of the 10,000 rows.
trainer:
  max_steps: 300
  batch_size: 16
