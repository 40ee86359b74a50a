_target_: nlpexp.models.adapters.Full
