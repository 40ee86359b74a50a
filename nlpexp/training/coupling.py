"""Gradient caching (Gao et al., 2021), for loss terms that couple the examples of an update.

Every micro-batch offers its rows of the shared tensor. Each process then computes the terms on all rows, and keeps the
gradient of each. A micro-batch's backward pass starts from those, and so gives its share of the whole batch's gradient.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Examples
from nlpexp.models.tokens import moved
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Coupled
from nlpexp.training.world import World


@dataclass
class Coupling:
    task: Task
    world: World
    examples: Examples
    indices: Sequence[int]
    scales: dict[str, float]

    def __post_init__(self) -> None:
        self.is_open = isinstance(self.task, Coupled) and self.task.coupled
        self.sums: dict[str, float] = {}
        self._rows: dict[int, np.ndarray] = {}

    def offer(self, part: Sequence[int], shared: Tensor) -> None:
        if self.is_open:
            self._rows.update(zip(part, shared.detach().float().cpu().numpy(), strict=False))

    def close(self) -> None:
        """The first call of an update waits for the other processes."""
        if not (self.is_open and isinstance(self.task, Coupled)):
            return
        self.is_open = False
        rows = {index: row for some in self.world.gather(self._rows) for index, row in some.items()}
        whole = torch.from_numpy(np.stack([rows[index] for index in self.indices])).requires_grad_()
        terms = self.task.couple(whole, self.examples.take(self.indices))
        torch.stack([value * self.scales[name] for name, value in terms.items()]).sum().backward()
        assert whole.grad is not None
        self._gradients = dict(zip(self.indices, whole.grad, strict=True))
        self.sums = {name: value.item() for name, value in terms.items()}

    def surrogate(self, part: Sequence[int], shared: Tensor) -> Tensor:
        """A number whose gradient is that of the coupled terms."""
        return (shared * moved(torch.stack([self._gradients[index] for index in part]), shared.device)).sum()
