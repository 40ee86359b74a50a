# @package _global_
# For task=knowledge: no type attention.
task:
  type_attention: false
  tag_weight: 0
