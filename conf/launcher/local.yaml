_target_: nlpexp.launch.local.Local
device: auto  # cpu or cuda
nproc: 1
