# @package _global_
defaults:
  - /model: distilroberta_base
  - /adapter: lora
  - _self_
  - /dataset: tagging_sample

task:
  _target_: nlpexp.tasks.tagging.Tagging
  head: label_words  # or linear
  max_length: null  # tokens in a window; by default 256, or what the model has room for
  overlap: 0.25  # the share of a window that is context
  scheme: auto  # BIO, IOB1, IO, BIOES, BMES, BILOU or plain
  tag_names: null  # names for tags that are numbers
  merge_types: null  # give all spans this one type
  boundaries: auto  # for the linear head: learned, or implied by the types where spans are few and never touch
  decoding: viterbi  # or argmax
  label_words: auto  # search the training split; or a preset, a JSON file or a mapping
  objective: restricted  # or vocabulary, as published
  words_per_label: 1  # above 1, the search makes virtual label words
  search_by: both  # data, lm or both
  train_label_words: false

dataset:
  columns:
    id: null
    tokens: null
    tags: null
    text: null

lora_targets: [all]  # learns much sooner than query and value alone; docs/results.md has the comparison

rates:
  lora: 2.0e-3
  dora: 2.0e-3
  full: 5.0e-5
