_target_: nlpexp.models.adapters.Bottleneck
size: 16
targets: [ffn_out]
