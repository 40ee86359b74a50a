"""Which sequences the frozen lower layers compute together, for the store of their outputs.

A sequence's states differ in their last bits with its batch mates. So that a run's result never depends on what the
disk holds, a file is named by the whole group of sequences that were computed together, and can be computed again.
A training sequence belongs to the group in which the run first met it, and checkpoints keep those groups.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from nlpexp.models.output_store import Key, OutputStore
from nlpexp.models.tokens import Tokens

STATE = "layer_cache/"  # the start of its names in a checkpoint
TRAINING_SHARE = 0.75  # of the budget; evaluations take the rest

Compute = Callable[[Tokens], Tensor]


def _rows(tokens: Tokens) -> list[np.ndarray]:
    """For each sequence [length, 2]: ids and segments."""
    return np.split(torch.stack([tokens.ids, tokens.types], 1).int().numpy(), tokens.starts[1:])


class LayerCache:
    def __init__(self, store: OutputStore, width: int, *, across_epochs: bool) -> None:
        """Among several processes a sequence seldom returns `across_epochs`."""
        self.store = store
        self._tokens_left = int(TRAINING_SHARE * store.limit / (4 * width)) if across_epochs else 0
        self._groups: list[list[np.ndarray]] = []
        self._places: dict[bytes, tuple[int, int]] = {}
        """A training sequence's group, and its first token there."""
        self._computed_again: set[int] = set()

    def states(self, tokens: Tokens, compute: Compute, key: Key, *, training: bool) -> Tensor:
        """[tokens, width]"""
        rows = _rows(tokens)
        if not training:
            return self._of_group(rows, compute, key)
        found: dict[bytes, Tensor] = {}
        if new := {row.tobytes(): row for row in rows if row.tobytes() not in self._places}:
            group = list(new.values())
            if sum(map(len, group)) <= self._tokens_left:
                self._enter(group)
                self.store.pin(key(group))
            found = dict(zip(new, self._of_group(group, compute, key).split(list(map(len, group))), strict=True))
        return torch.cat([found[at] if (at := row.tobytes()) in found else self._of(row, compute, key) for row in rows])

    def _enter(self, group: list[np.ndarray]) -> None:
        start = 0
        for row in group:
            self._places[row.tobytes()] = len(self._groups), start
            start += len(row)
        self._groups.append(group)
        self._tokens_left -= start

    def _of(self, row: np.ndarray, compute: Compute, key: Key) -> Tensor:
        number, start = self._places[row.tobytes()]
        self.store.pin(name := key(self._groups[number]))
        if (kept := self.store.read(name, part := slice(start, start + len(row)))) is not None:
            return kept
        if number in self._computed_again:
            self.store.give_up("its files keep disappearing, as when runs side by side need more than it may hold")
        self._computed_again.add(number)
        return self._of_group(self._groups[number], compute, key)[part]

    def _of_group(self, group: list[np.ndarray], compute: Compute, key: Key) -> Tensor:
        ids, types = [row[:, 0] for row in group], [row[:, 1] for row in group]
        return self.store.get(key(group), lambda: compute(Tokens.join(ids, types)))

    def state(self) -> dict[str, Tensor]:
        if not (rows := [row for group in self._groups for row in group]):
            return {}
        parts = {"rows": np.concatenate(rows), "lengths": list(map(len, rows)), "sizes": list(map(len, self._groups))}
        return {STATE + name: torch.as_tensor(part) for name, part in parts.items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        if f"{STATE}rows" in state and self._tokens_left:
            rows = iter(state[f"{STATE}rows"].clone().split(state[f"{STATE}lengths"].tolist()))
            for size in state[f"{STATE}sizes"].tolist():
                self._enter([next(rows).numpy() for _ in range(size)])
