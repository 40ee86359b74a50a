_target_: nlpexp.models.adapters.Prefix
length: 32
key_gain: 5.0  # keys learn so many times as fast as values
mlp: null  # train the rows through an MLP with this bottleneck
layers: null  # adapt only so many of the top layers; by default all
