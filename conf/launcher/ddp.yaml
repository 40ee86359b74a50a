_target_: nlpexp.launch.distributed.DDP
device: auto  # cpu or cuda
nproc: null  # on each node; by default every visible GPU
nnodes: 1
node_rank: 0
master_addr: null  # the host of node 0
master_port: 29500  # with several nodes; one node takes a free port
timeout_minutes: 60
