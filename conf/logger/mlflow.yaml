_target_: nlpexp.training.observers.loggers.MLflow
uri: null  # by default $MLFLOW_TRACKING_URI, or MLflow's local store
experiment: nlpexp
