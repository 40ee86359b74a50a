_target_: nlpexp.models.adapters.Bottleneck
size: 16
targets: [ffn_out]
layers: null  # adapt only so many of the top layers; by default all
