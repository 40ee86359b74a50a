defaults: [pretrained, _self_]

name: facebook/hubert-large-ls960-ft
