"""Which examples make up each update, and how its work is divided. All pure functions of the seed and the lengths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# A padded micro-batch is closed early rather than padded by more tokens than this.
MAX_PADDING = 128


@dataclass
class UpdateOrder:
    """Each epoch is a new permutation, cut into updates. The last update of an epoch may be short."""

    examples: int
    batch_size: int
    seed: int

    def __post_init__(self) -> None:
        self.per_epoch = math.ceil(self.examples / self.batch_size)
        self._epoch, self._order = -1, np.empty(0, np.int64)

    def update(self, step: int) -> tuple[int, list[int]]:
        """The epoch (from 0) and the examples of update `step` (from 1)."""
        epoch, index = divmod(step - 1, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self.seed, 0, epoch]).permutation(self.examples)
        return epoch, self._order[index * self.batch_size : (index + 1) * self.batch_size].tolist()


def share_out(indices: Sequence[int], lengths: np.ndarray, processes: int) -> list[list[int]]:
    """Give each process about the same number of tokens. A share may be empty."""
    shares: list[list[int]] = [[] for _ in range(processes)]
    loads = [0] * processes
    for index in sorted(indices, key=lambda index: -lengths[index]):
        lightest = loads.index(min(loads))
        shares[lightest].append(index)
        loads[lightest] += lengths[index]
    return shares


def micro_batches(indices: Sequence[int], lengths: np.ndarray, max_tokens: int, *, packed: bool) -> list[list[int]]:
    """Longest first, each within `max_tokens`, padding included. An example above the limit runs alone."""
    batches: list[list[int]] = []
    real = 0
    for index in sorted(indices, key=lambda index: -lengths[index]):
        real += lengths[index]
        cost = real if packed or not batches else lengths[batches[-1][0]] * (len(batches[-1]) + 1)
        if batches and cost <= max_tokens and cost - real <= max(MAX_PADDING, real // 4):
            batches[-1].append(index)
        else:
            batches.append([index])
            real = lengths[index]
    return batches
