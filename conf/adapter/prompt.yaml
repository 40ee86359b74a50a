_target_: nlpexp.models.adapters.Prompt
length: 16
