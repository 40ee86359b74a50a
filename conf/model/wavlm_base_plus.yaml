defaults: [pretrained, _self_]

name: microsoft/wavlm-base-plus
