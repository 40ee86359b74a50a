defaults: [pretrained, _self_]

name: Qwen/Qwen2.5-0.5B
