_target_: nlpexp.training.optimizers.Lion
lr: 1.0e-4  # for LoRA. Its steps are larger than AdamW's: take a third to a tenth of that rate
weight_decay: 0.0
betas: [0.9, 0.99]
