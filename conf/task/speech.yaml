# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: speech_sample

task:
  _target_: nlpexp.tasks.speech.Speech
  vocabulary: auto  # the checkpoint's if it has a CTC head; or checkpoint, or train to build one from the transcripts
  normalize: true  # case and punctuation, to suit the vocabulary
  orthography: auto  # for normalising: standard; turkic, where I is the capital of ı; or folded, which is plain NFKC
  min_seconds: 0  # these three skip training clips
  max_seconds: 20
  max_length: null  # symbols in a transcript; by default 512
  speeds: [1.0]  # [0.9, 1.0, 1.1] draws a speed for each clip in each epoch
  train_convolutions: false
  feature_cache_gb: 8  # on a CPU: disk under cache_dir for the output of frozen convolutions; 0 keeps nothing
  beam_size: 1  # 1 is greedy decoding; with a language model or hotwords, it stands for 64
  language_model: null  # an ARPA file, or train to build one from the transcripts
  language_weight: auto  # these two are chosen on dev
  word_bonus: auto
  hotwords: null  # words or phrases to listen for, or a file with one on each line
  hotword_weight: 2.25  # in log-probability, for each of a hotword's first 12 letters
  chunk_seconds: 30  # longer recordings are read in chunks
  context_seconds: 3  # at each end of a chunk

dataset:
  columns:
    id: null
    audio: null
    text: null
    speaker: null

trainer:
  batch_size: 8
  max_tokens: 2048  # frames of 20 ms

lora_targets: [all]

rates:
  lora: 5.0e-4
  dora: 5.0e-4
  full: 1.0e-4
