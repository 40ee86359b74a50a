# @package _global_
# The head is fitted to all 2,000 rows, and the updates see half of them.
trainer:
  max_steps: 125
  batch_size: 8
