_target_: nlpexp.training.optimizers.SGD
lr: ${oc.select:rates.${hydra:runtime.choices.adapter},1.0e-3}
weight_decay: 0.0  # never on biases or norms
momentum: 0.9
