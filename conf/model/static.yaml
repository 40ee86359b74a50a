# @package _global_
# A table of token vectors under a small head, with no transformer. For classifiers; docs/students.md tells more.
defaults:
  - pretrained@model
  - override /adapter: full
  - _self_

model:
  _target_: nlpexp.models.small.table.Static
  name: auto  # the sentence encoder that the table is made from
  width: 112
  pair_weights: 1048576  # in the table that pairs of neighbouring tokens are hashed into
  candidates:
    texts: &encoders
      english: {name: sentence-transformers/all-MiniLM-L6-v2, languages: [en]}
      multilingual: {name: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, languages: [other]}
    long_texts: *encoders
    pairs: *encoders  # these two are refused, with the reason, once the model is known
    words: *encoders

trainer:
  batch_size: 64
  epochs: 3
  least_updates: 200

rates:
  full: 1.0e-2
