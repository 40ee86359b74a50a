# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: tagging_sample

task:
  _target_: nlpexp.tasks.tagging.Tagging
  head: auto  # label_words where the model has a vocabulary head, and else linear; or spans, which may overlap
  head_start: auto  # the linear head starts from the labels' shares of train, or at random
  max_length: null  # tokens in a window; by default 256, or what the model has room for
  overlap: 0.25  # the share of a window that is context
  context: 0  # tokens of the same document that are read on each side of a sentence
  passage_words: 0  # with context, neighbouring sentences of up to so many words train as one example
  lexicon: auto  # a file of names, each perhaps with a type after a tab; train for its entities alone; auto for a base run's graph
  lexicon_input: auto  # the model is told of the matches, beside their prior on the tags; auto from 5,000 spans on
  lexicon_adds_train: true  # train's entities join it
  use_unlabelled: auto  # learn from dataset.unlabelled; auto does with up to 500 spans
  sentences: auto  # raw text is split into sentences, or read whole; auto does as train's rows are
  cut: auto  # the units that get a tag: words, parts, pieces or characters; auto takes the coarsest that fits the spans
  scheme: auto  # BIO, IOB1, IO, BIOES, BMES, BILOU or plain
  tag_names: null  # names for tags that are numbers
  merge_types: null  # give all spans this one type
  empty_lists: auto  # a text without spans: negative, it has no entity; or unlabelled, nobody has opened it
  boundaries: auto  # learned, or implied by the types where spans are few and never touch
  crf: false  # learn the transitions between tags
  noisy_copies: null  # of each text, for a teacher to answer; by default up to 8
  label_smoothing: 0  # the share of each target that is spread over all tags
  decoding: viterbi  # or argmax
  span_bonus: auto  # logits in favour of spans when decoding; auto gives some where train has few
  label_words: auto  # search the training split; or a preset, a JSON file or a mapping
  objective: auto  # calibrated on train; or restricted, against the word's own token; or vocabulary, as published
  search_by: auto  # vocabulary for calibrated words, and else both; or data, or lm
  words_per_label: null  # their rows are averaged; by default 32 from the vocabulary, and else 1
  train_label_words: false

dataset:
  columns:
    id: null
    tokens: null
    tags: null
    text: null
    nested: null
    document: null

lora_targets: [all]  # learns much sooner than query and value alone; docs/results.md has the comparison

rates:
  lora: 2.0e-3
  dora: 2.0e-3
  prefix: 3.0e-2
  full: 5.0e-5
