# Later entries win: these defaults, then the task, its data set, an experiment, and last the command line.
# The task brings in the model, adapter and dataset groups.
defaults:
  - _self_
  - optimizer: adamw
  - scheduler: linear
  - launcher: local
  - logger: none
  - export: none
  - task: tagging
  - experiment: null
  - debug: null
  - override hydra/sweeper: nlpexp
  - override hydra/launcher: nlpexp
  - override hydra/job_logging: none  # a run writes run.log
  - override hydra/hydra_logging: none

config_version: 2  # tells a later nlpexp what the keys that this config lacks should be
seed: 42
run_dir: null  # by default runs/<a name derived from this config>
keep_defaults: true  # a stored run or sweep goes on with the defaults that it was started with
cache_dir: null  # by default $NLPEXP_CACHE, or ~/.cache/nlpexp
init_from: null  # a run whose weights and labels to train on from
teacher: null  # a run, a stage or a trained model of the hub, whose answers to learn
baselines: true  # score cheap methods on the same rows
metrics: []  # more scores, through the evaluate library: hub names or local modules

trainer:
  _target_: nlpexp.training.settings.TrainerSettings
  batch_size: 16  # examples in one update, over all processes
  epochs: 3
  max_steps: null  # wins over epochs; 0 saves and scores the untuned model
  minutes: null  # the most that the whole run may take; it then has fewer updates, with a whole schedule
  max_tokens: 4096  # in one micro-batch; changes memory and speed, not the result
  precision: auto  # fp32, bf16 or fp16; auto is bf16 where the hardware is faster in it
  deterministic: false  # true makes a GPU give the same bits every time, more slowly
  compile: false  # torch.compile on the layers; the first update waits for the compiler
  gradient_checkpointing: false
  layer_cache_gb: 2  # with adapter.layers: disk under cache_dir for what the layers below give; 0 keeps nothing
  clip: 1.0  # the largest gradient norm; 0 for no clipping
  eval_every: null  # updates; by default each epoch
  metric: null  # what selects on dev; by default the task's main score, and for generation the loss
  select: best  # or last
  patience: null  # stop after this many evaluations without a new best
  checkpoint_every: null  # updates
  checkpoint_minutes: auto  # 2, or more where checkpoints would take over 5% of the time
  derive: [epochs, batch_size, eval_every, select, lr, layers]  # these follow the data and the model, unless you set them
  least_updates: 100  # for small data: batches shrink, and then epochs grow

sweep:  # for -m
  _target_: nlpexp.studies.sweep.SweepSettings
  parallel: null  # jobs side by side; by default as many as the GPUs allow, and one on a CPU
  keep_going: true  # after a job fails
  search: grid  # halving stops a grid's worse jobs early; tpe draws its own values
  trials: 20  # these two are for tpe
  prune: true
  baseline: null  # the report's; by default its first system
  names: []  # short names for its systems, as in [Ours=label_words,Plain=linear]
  tune: []  # the keys that the report chooses on dev; by default those under optimizer, scheduler and trainer

# The default of optimizer.lr, by adapter. A task or a data set may change an entry.
rates:
  lora: 1.0e-3
  dora: 1.0e-3
  adalora: 2.0e-3
  ia3: 1.0e-2
  bottleneck: 1.0e-3
  prefix: 1.0e-2
  prompt: 1.0e-2
  full: 3.0e-5
  none: 1.0e-3

# The default of adapter.targets for lora, dora and adalora. A task may change it.
lora_targets: [query, value]

hydra:
  run:
    dir: ""  # the same as run_dir
  sweep:
    dir: ""  # by default sweeps/<a name derived from the command>
    subdir: ""  # by default the swept values
