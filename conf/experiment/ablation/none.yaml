# @package _global_
# For task=knowledge: the paper's whole method. Downstream, it has task.lexicon=null.
task:
  knowledge: true
  tag_weight: 0
