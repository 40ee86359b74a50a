defaults: [pretrained, _self_]

name: nghuyong/ernie-3.0-medium-zh
