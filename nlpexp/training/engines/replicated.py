"""Every process holds the whole model: the single-process engine, and data parallelism.

Gradients are added up across processes once, after the last micro-batch. torch's DistributedDataParallel would
overlap that with the backward pass, but it needs each process to run as often as the others and to use the same
weights. Without it a process may have no example, drop a layer, or split a micro-batch that ran out of memory.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nlpexp.models.adapters.base import Weights
from nlpexp.tasks.base import TaskModel
from nlpexp.training.engines.base import Engine, trainable
from nlpexp.training.optimizers import Optimizer

BUCKET = 2**24  # numbers in one message
FIRST_SCALE = 2.0**16
GROWTH_INTERVAL = 2000


class Replicated(Engine):
    def __init__(self, model: TaskModel, optimizer: Optimizer, **options: Any) -> None:
        super().__init__(model, optimizer, **options)
        self._place()
        self.parameters = trainable(model)
        self.optimizer = optimizer.build(self.parameters, model.group_of)
        # In fp16 small gradients vanish unless the loss is scaled up. The scale halves on overflow and slowly grows.
        self.scale = FIRST_SCALE if self.dtype == torch.float16 else 1.0
        self.steps_at_scale = 0

    def _place(self) -> None:
        # Autocast would convert the frozen matrices again in every pass.
        for module in self.model.modules():
            if isinstance(module, nn.Linear) and not module.weight.requires_grad and module.weight.is_floating_point():
                module.weight = nn.Parameter(module.weight.to(self.dtype), requires_grad=False)
        self.model.to(self.world.device)

    def backward(self, loss: Tensor, *, last: bool) -> None:
        (loss * self.scale).backward()

    def step(self, rates: Mapping[str, float]) -> float | None:
        # A weight that no example used still moves by its momentum, as it does in the sharding engines.
        for weight in self.parameters.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        gradients, norm = self._summed([weight.grad for weight in self.parameters.values() if weight.grad is not None])
        norm /= self.scale
        if not math.isfinite(norm):
            if self.scale <= 1:
                return norm
            self.scale, self.steps_at_scale = self.scale / 2, 0
            return None
        factor = (min(1.0, self.clip / (norm + 1e-6)) if self.clip else 1.0) / self.scale
        if factor != 1:
            torch._foreach_mul_(gradients, factor)
        for group in self.optimizer.param_groups:
            group["lr"] = rates[group["group"]]
        self.optimizer.step()
        self.steps_taken += 1
        self.steps_at_scale += 1
        if self.dtype == torch.float16 and self.steps_at_scale == GROWTH_INTERVAL:
            self.scale, self.steps_at_scale = self.scale * 2, 0
        return norm

    def _summed(self, gradients: list[Tensor]) -> tuple[list[Tensor], float]:
        """This process's part of the update's gradient, and the norm of the whole."""
        bucket: list[Tensor] = []
        for gradient in gradients if self.world.size > 1 else ():
            bucket.append(gradient)
            if gradient is gradients[-1] or sum(x.numel() for x in bucket) >= BUCKET:
                flat = torch.cat([x.flatten() for x in bucket])
                dist.all_reduce(flat)
                for x, total in zip(bucket, flat.split([x.numel() for x in bucket]), strict=True):
                    x.copy_(total.view_as(x))
                bucket = []
        return gradients, nn.utils.get_total_norm(gradients).item()

    def clear_gradients(self) -> None:
        self.optimizer.zero_grad()

    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor:
        return weight if moment is None else self.optimizer.state[weight][moment]

    def _local(self, whole: Tensor, weight: nn.Parameter) -> Tensor:
        return whole.to(weight.device, copy=True)

    def state(self) -> dict[str, Any]:
        return {"steps_taken": self.steps_taken, "scale": self.scale, "steps_at_scale": self.steps_at_scale}

    def restore(self, moments: Weights, state: dict[str, Any]) -> None:
        self.steps_taken, self.scale, self.steps_at_scale = (
            state["steps_taken"],
            state["scale"],
            state["steps_at_scale"],
        )
        for name, weight in self.parameters.items() if self.steps_taken else ():
            self.optimizer.state[weight] = {
                key: self._local(moments[f"{key}/{name}"], weight) for key in self.moment_names
            }
            self.optimizer.state[weight]["step"] = torch.tensor(float(self.steps_taken), device=self.world.device)
