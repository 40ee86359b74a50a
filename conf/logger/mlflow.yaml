_target_: nlpexp.training.loggers.MLflow
uri: null  # by default $MLFLOW_TRACKING_URI, or MLflow's local store
experiment: nlpexp
