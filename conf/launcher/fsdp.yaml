defaults: [ddp, _self_]

_target_: nlpexp.launch.distributed.FSDP
