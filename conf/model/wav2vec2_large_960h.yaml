defaults: [pretrained, _self_]

name: facebook/wav2vec2-large-960h-lv60-self
