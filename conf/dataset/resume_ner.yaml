# @package _global_
# Chinese resumes, by character.
defaults:
  - files
  - _self_
  - override /model: bert_base_chinese

dataset:
  task: tagging
  train: $NLPEXP_DATA/resume_ner/train.char.bmes
  dev: $NLPEXP_DATA/resume_ner/dev.char.bmes
  test: $NLPEXP_DATA/resume_ner/test.char.bmes
