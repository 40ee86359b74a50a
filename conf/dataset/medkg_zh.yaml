# @package _global_
# A Chinese medical graph, with encyclopaedia paragraphs and doctors' answers.
defaults:
  - files
  - _self_
  - override /model: bert_base_chinese

dataset:
  task: knowledge
  train: $NLPEXP_DATA/medkg_zh/corpus.txt
  triples: $NLPEXP_DATA/medkg_zh/triples.tsv
  types: $NLPEXP_DATA/medkg_zh/types.tsv
  dev_share: 0.02
