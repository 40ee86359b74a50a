_target_: nlpexp.launch.slurm.Slurm
engine: ddp  # fsdp or deepspeed
device: auto
nproc: 1  # processes, and GPUs, on each node
nnodes: 1
stage: 2  # these three are for engine=deepspeed
offload: false
config: null
partition: null
account: null
time_minutes: 240  # a job that needs longer saves and is requeued
max_timeouts: 20
cpus_per_process: 4
memory_gb: null  # on each node
sbatch: {}  # more options: +launcher.sbatch.constraint=a100
cluster: slurm  # local goes through the same steps on this machine
