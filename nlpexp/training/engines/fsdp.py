"""Weights, gradients and optimizer state sharded over the processes, by torch's `fully_shard`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, OffloadPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from nlpexp.models.heap import give_back_large_blocks
from nlpexp.models.placement import settle
from nlpexp.tasks.base import TaskModel
from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.holding import Holding
from nlpexp.training.world import World


def shard(model: TaskModel, world: World, dtype: torch.dtype, *, offload: bool = False) -> None:
    """A layer at a time, so that no process holds them all."""
    if world.device.type == "cpu":
        give_back_large_blocks()
    mesh = init_device_mesh(world.device.type, (world.size,))
    policy = CPUOffloadPolicy(pin_memory=world.device.type == "cuda") if offload else OffloadPolicy()
    for module in [*model.backbone.sharding_units(), model]:
        settle(module, dtype)
        # Also the root: between passes the model then always holds the shards that the optimizer knows.
        fully_shard(module, mesh=mesh, reshard_after_forward=True, offload_policy=policy)
    model.backbone.in_step = True


class FullySharded(Replicated):
    sharded: ClassVar[bool] = True

    def _place(self) -> None:
        shard(self.model, self.world, self.dtype)
        self.holding = Holding(self.dtype, sharded=True)

    def _add_up(self, gradients: list[Any]) -> None:
        """FSDP has averaged them. Scaling the loss up instead would overflow sooner in fp16."""
        torch._foreach_mul_([gradient.to_local() for gradient in gradients], self.world.size)

    def _measure(self, gradients: list[Any]) -> tuple[list[Tensor], float]:
        shards = [gradient.to_local() for gradient in gradients]
        squares = torch.stack([part.double().square().sum() for part in shards]).sum().item()
        return shards, self.world.sum([squares])[0] ** 0.5

    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor:
        part = super()._whole(weight, moment)
        assert isinstance(part, DTensor)
        return part.full_tensor()

    def _local(self, whole: Tensor, weight: Any) -> Tensor:
        return distribute_tensor(whole.to(self.world.device), weight.device_mesh, weight.placements, src_data_rank=None)
