_target_: nlpexp.models.adapters.None_
