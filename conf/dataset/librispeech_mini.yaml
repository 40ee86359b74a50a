# @package _global_
# A sample of LibriSpeech test-other, split by speaker.
defaults:
  - files
  - _self_

dataset:
  task: speech
  train: $NLPEXP_DATA/librispeech_mini/train.jsonl
  dev: $NLPEXP_DATA/librispeech_mini/dev.jsonl
  test: $NLPEXP_DATA/librispeech_mini/test.jsonl
