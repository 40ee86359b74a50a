defaults: [pretrained, _self_]

name: meta-llama/Llama-2-7b-hf
