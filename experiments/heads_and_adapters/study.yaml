# Label words against a linear head, by LoRA against prefix, on WNUT-17.
defaults:
  - train
  - _self_
  - override task: tagging
  - override dataset: wnut17
  - override model: distilroberta_base

trainer:
  epochs: 1

sweep:
  baseline: linear lora

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      task.head: linear,label_words
      adapter: lora,prefix
      seed: 1,2,3
