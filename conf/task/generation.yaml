# @package _global_
defaults:
  - /adapter: lora
  - /model: auto
  - _self_
  - /dataset: generation_sample

task:
  _target_: nlpexp.tasks.generation.Generation
  template: auto  # the model's own chat template if it has one; plain; or a template in Jinja
  max_length: null  # tokens in a prompt and its answer; by default all that the model has room for
  main_score: auto  # of reports: exact_match for JSON and short answers, else chrf. The dev loss selects
  shots: 3  # examples in the untuned model's prompt, for the baseline
  # Prediction
  max_new_tokens: null  # by default a quarter more than the longest answer of train
  num_beams: 1
  do_sample: false
  temperature: 1.0
  top_k: 0
  top_p: 1.0
  sample_seed: 0
  repetition_penalty: 1.0  # on generated tokens only

dataset:
  columns:
    id: null
    input: null
    output: null
    references: null  # a list of further outputs
    messages: null
    instruction: null  # these two come before the input
    context: null
    system: null
    text: null  # plain text, or the input where there is an output

trainer:
  batch_size: 8

lora_targets: [all]

rates:
  lora: 2.0e-3
  dora: 2.0e-3
  full: 1.0e-4
