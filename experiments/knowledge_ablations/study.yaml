# Each part of knowledge pre-training, left out in turn. The total loss has other terms in each, so masked tokens judge.
defaults:
  - train
  - _self_
  - override task: knowledge
  - override dataset: medkg_zh

trainer:
  metric: token_accuracy

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      experiment: ablation/none,ablation/type_attention,ablation/hybrid_attention,ablation/knowledge_losses,ablation/infusion
      seed: 1,2,3
