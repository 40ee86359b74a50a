defaults: [pretrained, _self_]

name: sentence-transformers/paraphrase-multilingual-mpnet-base-v2
