_target_: nlpexp.training.observers.loggers.TensorBoard
dir: null  # by default <run_dir>/tensorboard
