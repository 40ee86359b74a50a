"""A model's weights divided among the processes by torch's `fully_shard`, for training or for prediction."""

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard

from nlpexp.models.allocator import give_back_large_blocks
from nlpexp.models.placement import cast_weights
from nlpexp.tasks.base import TaskModel
from nlpexp.training.world import World


def shard(model: TaskModel, world: World, dtype: torch.dtype, *, offload: bool = False) -> None:
    """A layer at a time, so that no process holds them all."""
    if world.device.type == "cpu":
        give_back_large_blocks()
    mesh = init_device_mesh(world.device.type, (world.size,))
    policy = CPUOffloadPolicy(pin_memory=world.device.type == "cuda") if offload else OffloadPolicy()
    for module in [*model.backbone.sharding_units(), model]:
        cast_weights(module, dtype)
        # Also the root: between passes the model then always holds the shards that the optimizer knows.
        fully_shard(module, mesh=mesh, reshard_after_forward=True, offload_policy=policy)
    model.backbone.in_step = True
