_target_: nlpexp.training.optimizers.Schedule
shape: linear
warmup_ratio: 0.1
warmup_steps: null  # wins over the ratio
