defaults: [ddp, _self_]

_target_: nlpexp.launch.distributed.DeepSpeed
stage: 2  # of ZeRO: 1, 2 or 3
offload: false  # keep the optimizer, and at stage 3 the weights, in the host's memory
config: null  # your own DeepSpeed JSON file
