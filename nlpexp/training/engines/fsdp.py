"""Weights, gradients and optimizer state sharded over the processes, by torch's `fully_shard`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from nlpexp.training.engines.replicated import Replicated


class FullySharded(Replicated):
    sharded: ClassVar[bool] = True

    def _place(self) -> None:
        mesh = init_device_mesh(self.world.device.type, (self.world.size,))
        for module in [*self.model.backbone.sharding_units(), self.model]:
            # Also the root: between passes the model then always holds the shards that the optimizer knows.
            fully_shard(module, mesh=mesh, reshard_after_forward=True)

    def _add_up(self, gradients: list[Any]) -> None:
        """FSDP has averaged them. Scaling the loss up instead would overflow sooner in fp16."""
        torch._foreach_mul_([gradient.to_local() for gradient in gradients], self.world.size)

    def _measure(self, gradients: list[Any]) -> tuple[list[Tensor], float]:
        shards = [gradient.to_local() for gradient in gradients]
        squares = torch.stack([shard.double().square().sum() for shard in shards]).sum().item()
        return shards, self.world.sum([squares])[0] ** 0.5

    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor:
        shard = super()._whole(weight, moment)
        assert isinstance(shard, DTensor)
        return shard.full_tensor()

    def _local(self, whole: Tensor, weight: Any) -> Tensor:
        return distribute_tensor(whole.to(self.world.device), weight.device_mesh, weight.placements, src_data_rank=None)
