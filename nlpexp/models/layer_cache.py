"""What a model's frozen lower layers gave, kept on disk for later epochs, evaluations and runs.

A sequence's states differ in their last bits with its batch mates. So that a run's result never depends on what the
disk holds, a file is named by the whole group of sequences that were computed together, and can be computed again.
A training sequence belongs to the group in which the run first met it, and checkpoints keep those groups.
"""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from nlpexp.errors import RunError
from nlpexp.io.files import staged
from nlpexp.models.tokens import Tokens

log = logging.getLogger(__name__)

STATE = "layer_cache/"  # the start of its names in a checkpoint
FILES = "[0-9a-f]" * 32 + ".safetensors"
TRAINING_SHARE = 0.75  # of the budget; evaluations take the rest
LOOK_EVERY = 0.125  # of the budget: other runs fill the folder too

Compute = Callable[[Tokens], Tensor]


def _rows(tokens: Tokens) -> list[np.ndarray]:
    """For each sequence [length, 2]: ids and segments."""
    return np.split(torch.stack([tokens.ids, tokens.types], 1).int().numpy(), tokens.starts[1:])


class LayerCache:
    def __init__(self, folder: Path, limit: int, width: int, *, across_epochs: bool) -> None:
        """`limit` is in bytes, for the folder. Among several processes a sequence seldom returns `across_epochs`."""
        self.folder, self.is_usable = folder, True
        self._limit, self._room = limit, 0
        self._tokens_left = int(TRAINING_SHARE * limit / (4 * width)) * across_epochs
        self._groups: list[list[np.ndarray]] = []
        self._places: dict[bytes, tuple[int, int]] = {}
        """A training sequence's group, and its first token there."""
        self._needed: set[Path] = set()
        self._computed_again: set[int] = set()

    def states(self, tokens: Tokens, compute: Compute, model: bytes, *, training: bool) -> Tensor:
        """[tokens, width]. `model` is a digest of all else that decides them."""
        rows = _rows(tokens)
        if not training:
            return self._of_group(rows, compute, model)
        found: dict[bytes, Tensor] = {}
        if new := {row.tobytes(): row for row in rows if row.tobytes() not in self._places}:
            group = list(new.values())
            if sum(map(len, group)) <= self._tokens_left:
                self._enter(group)
                self._needed.add(self._file(group, model))
            found = dict(zip(new, self._of_group(group, compute, model).split(list(map(len, group))), strict=True))
        return torch.cat(
            [found[key] if (key := row.tobytes()) in found else self._of(row, compute, model) for row in rows]
        )

    def _enter(self, group: list[np.ndarray]) -> None:
        start = 0
        for row in group:
            self._places[row.tobytes()] = len(self._groups), start
            start += len(row)
        self._groups.append(group)
        self._tokens_left -= start

    def _file(self, group: list[np.ndarray], model: bytes) -> Path:
        content = b"".join(
            [model, np.array([len(group), *map(len, group)]).tobytes(), *(row.tobytes() for row in group)]
        )
        return self.folder / f"{hashlib.sha256(content).hexdigest()[:32]}.safetensors"

    def _of(self, row: np.ndarray, compute: Compute, model: bytes) -> Tensor:
        number, start = self._places[row.tobytes()]
        self._needed.add(file := self._file(self._groups[number], model))
        if (kept := self._read(file, part := slice(start, start + len(row)))) is not None:
            return kept
        if number in self._computed_again:
            self._give_up("its files keep disappearing, as when runs side by side need more than it may hold")
        self._computed_again.add(number)
        return self._of_group(self._groups[number], compute, model)[part]

    def _of_group(self, group: list[np.ndarray], compute: Compute, model: bytes) -> Tensor:
        if (states := self._read(file := self._file(group, model), slice(None))) is None:
            states = compute(Tokens.join([row[:, 0] for row in group], [row[:, 1] for row in group]))
            self._write(file, states)
        return states

    def _read(self, file: Path, part: slice) -> Tensor | None:
        try:
            with safe_open(file, "pt") as content:
                states = content.get_slice("states")[part].clone()
            os.utime(file)  # the least recently used go first
        except (OSError, SafetensorError):
            return None
        return states

    def _write(self, file: Path, states: Tensor) -> None:
        if states.nbytes > self._room:
            self._make_room(states.nbytes)
        if self.is_usable and states.nbytes <= self._room:
            self._room -= states.nbytes
            # Another run may be writing the same file, so each stages under a name of its own.
            own = file.with_name(f"{os.getpid()}-{file.name}")
            try:
                with staged(own, lambda partial, _: partial.replace(file)) as partial:
                    save_file({"states": states.contiguous()}, partial)
            except RunError as error:
                self._give_up(f"it cannot be written ({error.__cause__})")

    def _make_room(self, size: int) -> None:
        wanted, found = max(size, int(LOOK_EVERY * self._limit)), []
        for file in self.folder.glob(FILES):
            with suppress(OSError):
                found.append(((facts := file.stat()).st_mtime_ns, facts.st_size, file))
        free = self._limit - sum(own for _, own, _ in found)
        for _, own, file in sorted(found) if size <= self._limit else ():
            if free < wanted and file not in self._needed:
                with suppress(OSError):
                    file.unlink()
                    free += own
        self._room = min(free, wanted)

    def _give_up(self, reason: str) -> None:
        if self.is_usable:
            log.warning("Going on without the cache in %s: %s. See trainer.layer_cache_gb", self.folder, reason)
        self.is_usable = False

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
