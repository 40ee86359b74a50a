_target_: nlpexp.training.observers.Observer
