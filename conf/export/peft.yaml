defaults: [none, _self_]

format: peft
