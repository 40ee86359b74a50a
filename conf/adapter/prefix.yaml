_target_: nlpexp.models.adapters.Prefix
length: 16
mlp: null  # train the rows through an MLP with this bottleneck
