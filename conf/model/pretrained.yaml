# Any Hugging Face model: model.name=<hub id or folder>
_target_: nlpexp.models.pretrained.Pretrained
name: ???
revision: null
tokenizer_name: null  # by default the model's own
dropout: null  # by default the checkpoint's; 0 turns off all dropout, layer drop and time masking
layers: null  # keep only so many, from the bottom
trim_vocabulary: null  # to the data's language; by default for a multilingual model with layers, or a static one
padding_free: true  # where the architecture allows it
fast_paths: true  # false runs the libraries' own modules, which is slower
load_in_bits: null  # 8 or 4: quantize the frozen weights, on a GPU
any_language: false  # true trains also on text for which the vocabulary has no words
recipe: whole  # how much of a sentence encoder's files is followed: whole, pooling or none
config_overrides: {}  # +model.config_overrides.<key>=<value>
