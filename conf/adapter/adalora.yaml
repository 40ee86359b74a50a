_target_: nlpexp.models.adapters.AdaLoRA
rank: 8  # the mean rank at the end
initial_rank: 12
alpha: 32
dropout: 0.0
targets: ${lora_targets}  # roles, endings of layer names, or [all]
orthogonality: 0.5
beta: 0.85
warmup_share: 0.1  # of the updates, before pruning starts
final_share: 0.3  # of the updates, with the ranks fixed
layers: null  # adapt only so many of the top layers; by default all
