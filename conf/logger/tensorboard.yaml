_target_: nlpexp.training.loggers.TensorBoard
dir: null  # by default <run_dir>/tensorboard
