_target_: nlpexp.models.adapters.Full
layers: null  # adapt only so many of the top layers; by default all
