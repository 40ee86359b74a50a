defaults: [pretrained, _self_]

name: FacebookAI/roberta-base
