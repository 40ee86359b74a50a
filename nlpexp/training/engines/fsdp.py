"""Weights, gradients and optimizer state sharded over the processes, by torch's `fully_shard`."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from nlpexp.training.engines.replicated import Replicated
from nlpexp.training.engines.sharding import shard
from nlpexp.training.inference_placement import InferencePlacement


class FullySharded(Replicated):
    sharded: ClassVar[bool] = True

    def _place(self) -> None:
        shard(self.model, self.world, self.dtype)
        self.placement = InferencePlacement(self.dtype, sharded=True)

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
