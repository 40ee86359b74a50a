_target_: nlpexp.training.observers.base.Observer
