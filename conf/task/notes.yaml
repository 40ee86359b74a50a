# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: notes_sample

task:
  _target_: nlpexp.tasks.notes.Notes
  # The prompt
  language: auto  # of the templates: zh or en
  category_template: null  # your own, with {title}, {body}, {tags} and <TEXT_EMB>
  tags_template: null  # the same with {count}, and without {tags}
  encoder_prompt: null  # before each note; by default a sentence encoder's own
  max_length: null  # tokens in a prompt; by default 256, or what the model was made for
  title_tokens: 32
  body_tokens: 200
  # The data
  tag_separator: null  # in a cell of tags; by default any of , ; | and their Chinese forms
  category_levels: 2  # of those separated by @
  pair_scores: [0.01, 30]  # pairs mined from dataset.interactions are kept between these
  partners_per_note: 10
  own_pairs: true  # where none are given, make them of titles and bodies, and of shared tags
  hard_negatives: 0  # for each pair, notes that share its words and are no known partner
  # The losses
  contrastive: true
  pooling: auto  # a sentence encoder's own; mean_and_input for a causal model with a fitted projection; else mean. Or first, last, max, weighted_mean, root_mean
  dimensions: auto  # of the embedding: the model's width, up to 768; null for no projection
  fitted_start: true  # fit the projection, and an encoder's heads, to the untuned model first
  keep_popularity: true  # a note in many pairs may lie near many notes
  log_scale: 3.0  # the learned temperature at the start: cosines are multiplied by its exponential
  generation_weight: 1.0  # of categories and tags, beside 1 for the contrastive loss
  tag_rate: 0.4  # the chance that a note is asked for tags instead of its category
  max_tags: 5
  # Prediction
  constrain_categories: true  # to those of train
  constrain_tags: auto  # to those of train; auto does where most tags recur
  correct_prior: true  # follow dev's frequencies of categories, where they differ widely from train's
  lexical_weight: auto  # of shared words in the ranking, beside 1 for the vectors; auto chooses on dev
  link_weight: auto  # the same for train's links
  tag_count: null  # to ask for; by default the median of train; 0 for none
  max_new_tokens: 64
  num_beams: 1
  do_sample: false
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  sample_seed: 0
  repetition_penalty: 1.0  # on generated tokens only
  neighbours: 10
  recall_at: [1, 10, 100, 1000]

dataset:
  pairs: null
  dev_pairs: null
  test_pairs: null
  interactions: null
  columns:
    id: null
    title: null
    body: null
    tags: null
    category: null
    related: null
    user: null  # these four are of dataset.interactions
    note: null
    viewed: null
    time: null

lora_targets: [all]

rates:
  full: 2.0e-5
