# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: classification_sample

task:
  _target_: nlpexp.tasks.classification.Classification
  head: linear  # or label_words
  max_length: null  # tokens; by default 256, or what the model was made for
  long_inputs: window  # or truncate
  lexicon: auto  # a file of names, each perhaps with a type after a tab; auto for a base run's graph
  problem: auto  # single_label, multi_label or regression
  classes: null  # the labels and their order, by default train's; also {label: description}, or a file with a label a line
  positive_label: null  # for binary F1
  ignore_labels: ["-"]  # rows with these have no label
  label_separator: auto  # between several labels in one cell; auto asks where it sees one
  empty_lists: auto  # negative: no label applies; or unlabelled
  checks_numbers: true  # 1.1 and 1.10 may be codes, and NA is no label
  threshold: auto  # with several labels: tuned on dev, or a number
  calibrated: true  # fit the confidences to dev
  unknown_share: auto  # of inputs that fit no class, which the calibration allows for
  abstain_below: null  # under this confidence the label is null
  class_weights: null  # balanced, or a mapping such as {spam:3}
  pooling: auto  # mean, as most sentence encoders have it; head, the architecture's own; or encoder, by a sentence encoder's files
  encoder_prompt: null  # before each text; by default a sentence encoder's own
  head_start: auto  # features, for sentence encoders and up to 64 rows a class; or random
  start_rows: 0  # auto also takes features up to so many rows in all
  long_text_bytes: 400  # from this median size on, texts of over 20 classes get one epoch, and model=auto a smaller model
  learn_names: true  # for a sentence encoder with few examples, each label's name is one more
  use_unlabelled: auto  # learn from dataset.unlabelled; auto does with a sentence encoder and up to 12 rows a class
  noisy_copies: null  # of each text, for a teacher to answer; by default up to 8, or 16 for model=static
  label_smoothing: 0  # the share of each target that is spread over all labels
  margin: auto  # logits by which the right class should lead in training
  frozen_margin: 0  # what auto is for a sentence encoder under adapter=none
  word_counts: auto  # a linear model on TF-IDF joins the answer where dev shows that it helps; or false
  mark_spans: false  # mark the noun and the pronoun of dataset.columns.spans
  submission: null  # also write test predictions in CLUE's format, under this name
  template: null  # for label words, such as "It was {mask} . {text}"
  label_words: auto  # search the training split; or a preset, a JSON file or a mapping
  objective: restricted  # or vocabulary, as published
  words_per_label: 1  # above 1, the search makes virtual label words
  train_label_words: false

dataset:
  columns:
    id: null
    text: null
    text_pair: null
    label: null
    spans: null

lora_targets: [all]  # as for tagging, where it learns much sooner than query and value alone
