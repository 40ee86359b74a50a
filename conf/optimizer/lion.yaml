_target_: nlpexp.training.optimizers.Lion
lr: ???  # its steps are larger than AdamW's: try a third to a tenth of that rate
weight_decay: 0.0
betas: [0.9, 0.99]
