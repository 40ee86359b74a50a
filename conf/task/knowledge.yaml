# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: knowledge_sample

task:
  _target_: nlpexp.tasks.knowledge.KnowledgePretraining
  knowledge: true  # false turns off all that needs the graph
  max_length: null  # tokens; by default 256, or what the model has room for
  min_characters: 0  # these two skip training passages; the published filter is about 129 and 0.5
  min_chinese_share: 0
  # Masking
  mask_share: 0.15
  max_masked: 72
  whole_words: true
  whole_mentions: true
  common_masks: true  # score tokens and order under the masks of a run without a graph
  sentence_order: true
  # The graph
  neighbours: 10
  ranking: personalised  # or global
  graph_width: 100
  transr_epochs: 50
  # Infusion
  infusion: true
  infusion_layer: null  # by default after five sixths of the layers
  type_attention: true
  node_attention: true
  gate: true
  inject_share: 0.5  # of the visible mentions; the others' neighbours are predicted
  # The knowledge losses; a weight of 0 turns one off
  neighbour_weight: 2
  mention_weight: 4
  tag_weight: 10  # each token's mention, by type and boundaries; most tokens are easy, hence the weight
  negatives: 35
  cosine_scale: 10
  # The new weights
  opening_share: 0.05  # of the updates, in which only they train
  new_lr: 1.0e-3

dataset:
  triples: null
  types: null
  entity_ids: null  # these four take the files of SMedBERT's own code
  relation_ids: null
  vectors: null
  pagerank: null
  columns:
    id: null
    text: null

trainer:
  epochs: 1

optimizer:
  weight_decay: 0.01

scheduler:
  warmup_ratio: 0.05

lora_targets: [all]

rates:
  full: 5.0e-5
