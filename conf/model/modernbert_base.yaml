defaults: [pretrained, _self_]

name: answerdotai/ModernBERT-base
