# @package _global_
# For task=knowledge: no knowledge losses.
task:
  neighbour_weight: 0
  mention_weight: 0
  tag_weight: 0
