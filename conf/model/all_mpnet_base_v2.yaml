defaults: [pretrained, _self_]

name: sentence-transformers/all-mpnet-base-v2
