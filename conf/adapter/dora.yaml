_target_: nlpexp.models.adapters.DoRA
rank: 8
alpha: 8
dropout: 0.0
targets: [query, value]  # roles, endings of layer names, or [all]
