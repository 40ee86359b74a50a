# @package _global_
# For task=knowledge: no neighbours are fed in.
task:
  infusion: false
  tag_weight: 0
