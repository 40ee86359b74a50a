# @package _global_
# The CTC fine-tuning script with its default trainer: python train.py experiment=ctc_finetuning dataset.train=clips.jsonl
# Its rate is low for a new head. See docs/originals.md.
defaults:
  - override /optimizer: lion
  - override /scheduler: cosine_with_restarts
  - override /task: speech
  - override /model: wav2vec2_base
  - override /adapter: lora

adapter:
  alpha: 32
  dropout: 0.1

trainer:
  epochs: 20
  batch_size: 2
  select: last
  derive: []

optimizer:
  lr: 2.0e-5
  betas: [0.9, 0.999]

scheduler:
  warmup_ratio: 0
  cycles: 40  # two in each epoch

lora_targets: [query, value]
