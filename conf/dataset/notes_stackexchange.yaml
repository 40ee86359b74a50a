# @package _global_
# Stack Exchange questions, related by the users who went from one to another.
defaults:
  - files
  - _self_

dataset:
  task: notes
  train: $NLPEXP_DATA/notes_stackexchange/notes.jsonl
  interactions: $NLPEXP_DATA/notes_stackexchange/interactions.tsv

trainer:
  epochs: 1
