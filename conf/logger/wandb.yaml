_target_: nlpexp.training.observers.loggers.WandB
project: nlpexp
entity: null
mode: null  # online or offline; by default $WANDB_MODE
