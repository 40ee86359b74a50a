defaults: [pretrained, _self_]

name: distilbert/distilgpt2
