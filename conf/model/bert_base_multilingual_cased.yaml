defaults: [pretrained, _self_]

name: google-bert/bert-base-multilingual-cased
