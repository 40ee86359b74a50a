defaults: [none, _self_]

format: hf
