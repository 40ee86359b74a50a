# @package _global_
# For task=knowledge: the plain mean of the neighbours.
task:
  type_attention: false
  node_attention: false
  tag_weight: 0
