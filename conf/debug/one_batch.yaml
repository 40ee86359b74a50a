# @package _global_
# One update, to see the whole path work.
trainer:
  max_steps: 1
