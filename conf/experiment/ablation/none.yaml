# @package _global_
# For task=knowledge: the whole method.
task:
  knowledge: true
