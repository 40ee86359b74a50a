# @package _global_
# Sixteen rows without dropout: the loss should fall to about zero.
dataset:
  limit: 16

model:
  dropout: 0

trainer:
  max_steps: 100
  eval_every: 100
