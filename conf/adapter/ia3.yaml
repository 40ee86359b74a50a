_target_: nlpexp.models.adapters.IA3
targets: [key, value, ffn_out]
layers: null  # adapt only so many of the top layers; by default all
