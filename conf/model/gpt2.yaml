defaults: [pretrained, _self_]

name: openai-community/gpt2
