"""Optimizers and learning-rate schedules. These classes are the `optimizer` and `scheduler` config nodes."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from annotated_types import Interval, Len
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from nlpexp.tasks.shapes import Share

Decay = Annotated[float, Interval(ge=0, lt=1)]


@dataclass(kw_only=True)
class Optimizer(ABC):
    moments: ClassVar[tuple[str, ...] | None]
    """The state that it keeps in the shape of each weight. None if that is not known, and so cannot be sharded."""

    lr: NonNegativeFloat
    weight_decay: NonNegativeFloat = 0.0

    def build(
        self, weights: dict[str, nn.Parameter], group_of: Callable[[str], str] = lambda _: ""
    ) -> torch.optim.Optimizer:
        """Biases, norms and other per-feature scales do not decay."""
        groups = defaultdict(list)
        for name, weight in weights.items():  # ZeRO 3 leaves a weight empty, with its shape beside it
            spared = len(getattr(weight, "ds_shape", weight.shape)) <= 1 or "ia3_l" in name
            groups[group_of(name), spared].append(weight)
        return self.create(
            [
                {"params": groups[group, spared], "weight_decay": 0.0 if spared else self.weight_decay, "group": group}
                for group, spared in sorted(groups)
            ]
        )

    @abstractmethod
    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer: ...


@dataclass(kw_only=True)
class AdamW(Optimizer):
    moments: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")

    betas: Annotated[list[Decay], Len(2, 2)] = field(default_factory=lambda: [0.9, 0.999])
    eps: PositiveFloat = 1e-8

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, lr=self.lr, betas=(self.betas[0], self.betas[1]), eps=self.eps, fused=True)


@dataclass(kw_only=True)
class Lion(Optimizer):
    """It steps by the sign of the momentum, so rounding can move a weight by a whole step."""

    moments: ClassVar[tuple[str, ...]] = ("exp_avg",)

    lr: PositiveFloat
    betas: Annotated[list[Decay], Len(2, 2)] = field(default_factory=lambda: [0.9, 0.99])

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        import lion_pytorch

        return lion_pytorch.Lion(groups, lr=self.lr, betas=(self.betas[0], self.betas[1]))


@dataclass(kw_only=True)
class SGD(Optimizer):
    moments: ClassVar[tuple[str, ...]] = ("momentum_buffer",)

    momentum: Annotated[float, Interval(gt=0, lt=1)] = 0.9

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, lr=self.lr, momentum=self.momentum)


@dataclass(kw_only=True)
class Schedule:
    """A function of the step alone, so that there is no state to save."""

    shape: Literal["linear", "cosine", "polynomial", "constant"] = "linear"
    warmup_ratio: Share = 0.1
    warmup_steps: NonNegativeInt | None = None
    """Wins over the ratio."""
    cycles: PositiveInt = 1
    power: PositiveFloat = 2.0

    def idle_keys(self) -> dict[str, str]:
        idle = {} if self.warmup_steps is None else {"warmup_ratio": "scheduler.warmup_steps wins"}
        shapeless = {"polynomial": [], "constant": ["power", "cycles"]}.get(self.shape, ["power"])
        return idle | dict.fromkeys(shapeless, f"the schedule is {self.shape}")

    def warmup(self, total: int) -> int:
        return round(self.warmup_ratio * total) if self.warmup_steps is None else self.warmup_steps

    def plan(self, peak: float, total: int) -> None:
        """Called before `factor`, and before any weights load."""

    def shortened(self, peak: float, total: int, updates: int) -> Self:
        """The same shape in fewer updates, planned."""
        short = copy(self)
        if self.warmup_steps and total:
            short.warmup_steps = round(self.warmup_steps * updates / total)
        short.plan(peak, updates)
        return short

    def factor(self, step: int, total: int) -> float:
        """The share of the peak rate for update `step` of 1 to `total`. No update is wasted on a rate of zero."""
        warmup = self.warmup(total)
        if step <= warmup:
            return step / warmup
        done = (step - warmup - 1) * self.cycles % (total - warmup) / (total - warmup)
        shapes = {
            "linear": 1 - done,
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "polynomial": (1 - done) ** self.power,
            "constant": 1.0,
        }
        return shapes[self.shape]
