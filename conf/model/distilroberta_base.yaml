defaults: [pretrained, _self_]

name: distilbert/distilroberta-base
