# @package _global_
# CoNLL-2003 with document context: python train.py experiment=conll2003_documents
defaults:
  - override /task: tagging
  - override /model: roberta_base
  - override /adapter: lora
  - override /dataset: conll2003

task:
  context: 48
  passage_words: 128
  max_length: 320

adapter:
  rank: 16
  alpha: 16

trainer:
  epochs: 3
  batch_size: 4
  select: last
  eval_every: 10000  # only at the end

optimizer:
  lr: 1.0e-3
