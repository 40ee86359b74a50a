defaults: [pretrained, _self_]

name: facebook/wav2vec2-base-960h
