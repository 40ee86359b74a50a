# @package _global_
# NoteLLM with its own model, tuned whole: python train.py experiment=notellm_7b dataset=notes_vispub launcher=deepspeed launcher.stage=3 launcher.offload=true
defaults:
  - notellm
  - override /model: llama_2_7b
  - override /adapter: full
