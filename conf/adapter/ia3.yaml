_target_: nlpexp.models.adapters.IA3
targets: [key, value, ffn_out]
