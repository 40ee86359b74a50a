# LoRA, prefixes and full tuning of a small GPT-2 on E2E, each at its default rate.
defaults:
  - train
  - _self_
  - override task: generation
  - override dataset: e2e
  - override model: distilgpt2

baselines: false

trainer:
  max_steps: 200

sweep:
  baseline: full

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      adapter: lora,prefix,full
      seed: 1,2
