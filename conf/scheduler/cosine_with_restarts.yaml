_target_: nlpexp.training.optimizers.Schedule
shape: cosine
warmup_ratio: 0.1
warmup_steps: null  # wins over the ratio
cycles: 3
