_target_: nlpexp.training.optimizers.AdamW
lr: ${oc.select:rates.${hydra:runtime.choices.adapter},1.0e-3}
weight_decay: 0.0  # never on biases or norms
betas: [0.9, 0.999]
eps: 1.0e-8
