_target_: nlpexp.training.loggers.WandB
project: nlpexp
entity: null
mode: null  # online or offline; by default $WANDB_MODE
