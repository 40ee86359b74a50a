# The prefix of Plugin-tuning, as published.
_target_: nlpexp.models.adapters.Prefix
length: 5
mlp: 300
key_gain: 1.0
layers: null  # adapt only so many of the top layers; by default all
