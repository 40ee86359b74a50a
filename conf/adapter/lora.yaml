_target_: nlpexp.models.adapters.LoRA
rank: 8
alpha: 8
dropout: 0.0
targets: ${lora_targets}  # roles, endings of layer names, or [all]
layers: null  # adapt only so many of the top layers; null is all, or as many as the plan finds enough
