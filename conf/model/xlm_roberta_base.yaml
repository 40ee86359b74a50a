defaults: [pretrained, _self_]

name: FacebookAI/xlm-roberta-base
