defaults: [pretrained, _self_]

name: sentence-transformers/all-distilroberta-v1
