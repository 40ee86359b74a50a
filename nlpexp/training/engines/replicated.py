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
from nlpexp.models.placement import cast_weights
from nlpexp.tasks.base import TaskModel
from nlpexp.training.engines.any_state import put_together, taken_apart
from nlpexp.training.engines.base import Engine, trainable
from nlpexp.training.optimizers import Optimizer

BUCKET = 2**24  # numbers in one message


class Replicated(Engine):
    def __init__(self, model: TaskModel, optimizer: Optimizer, **options: Any) -> None:
        super().__init__(model, optimizer, **options)
        self._place()
        self.parameters = trainable(model)
        self.optimizer = optimizer.build(self.parameters, model.group_of)

    def _place(self) -> None:
        cast_weights(self.model, self.dtype)
        self.model.to(self.world.device)

    def backward(self, loss: Tensor, *, last: bool) -> None:
        (loss * self.scale.value if self.scale.is_used else loss).backward()

    def step(self, rates: Mapping[str, float]) -> float | None:
        # A weight that no example used still moves by its momentum, as it does in the sharding engines.
        for weight in self.parameters.values():
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        gradients = [weight.grad for weight in self.parameters.values() if weight.grad is not None]
        self._add_up(gradients)
        (local, scaled_norm), scale = self._measure(gradients), self.scale.value
        norm = self.scale.judge(scaled_norm / scale)
        if norm is None or not math.isfinite(norm):
            return norm
        if (factor := min(1.0, self.clip / (norm + 1e-6) if self.clip else 1.0) / scale) < 1:
            torch._foreach_mul_(local, factor)
        for group in self.optimizer.param_groups:
            group["lr"] = rates[group["group"]]
        self.optimizer.step()
        self.steps_taken += 1
        return norm

    def _add_up(self, gradients: list[Tensor]) -> None:
        """Over the processes."""
        if self.world.size == 1:
            return
        bucket: list[Tensor] = []
        for gradient in gradients:
            bucket.append(gradient)
            if gradient is gradients[-1] or sum(x.numel() for x in bucket) >= BUCKET:
                flat = torch.cat([x.flatten() for x in bucket])
                dist.all_reduce(flat)
                for x, total in zip(bucket, flat.split([x.numel() for x in bucket]), strict=True):
                    x.copy_(total.view_as(x))
                bucket = []

    def _measure(self, gradients: list[Tensor]) -> tuple[list[Tensor], float]:
        """This process's part of the update's gradient, and the norm of the whole."""
        return gradients, nn.utils.get_total_norm(gradients).item()

    def clear_gradients(self) -> None:
        self.optimizer.zero_grad()

    def _whole(self, weight: nn.Parameter, moment: str | None) -> Tensor:
        return weight if moment is None else self.optimizer.state[weight][moment]

    def _local(self, whole: Tensor, weight: nn.Parameter) -> Tensor:
        return whole.to(weight.device, copy=True)

    def moments(self) -> Weights:
        if self.knows_moments:
            return super().moments()
        tensors: Weights = {}
        taken_apart(self.optimizer.state_dict(), tensors)
        return tensors

    def state(self) -> dict[str, Any]:
        state = super().state()
        return state if self.knows_moments else state | {"optimizer": taken_apart(self.optimizer.state_dict(), {})}

    def restore(self, moments: Weights, state: dict[str, Any]) -> None:
        self.steps_taken = state["steps_taken"]
        self.scale.restore(state)
        if not self.knows_moments:
            self.optimizer.load_state_dict(put_together(state["optimizer"], moments))
        elif self.steps_taken:
            for name, weight in self.parameters.items():
                found = {key: self._local(moments[f"{key}/{name}"], weight) for key in self.moment_names}
                step = torch.tensor(float(self.steps_taken), device=self.world.device)
                self.optimizer.state[weight] = found | {"step": step}
