"""Outputs of frozen layers, kept from one epoch to the next."""

import tempfile
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nlpexp.data.cache import default_cache_dir
from nlpexp.models.tokens import moved


class FeatureStore:
    """Fills a nameless file up to `limit` bytes. The system removes it when the process ends, however it ends."""

    def __init__(self, limit: int, folder: Path | None = None) -> None:
        self._folder = folder or default_cache_dir()  # not /tmp, which may be memory
        self._limit, self._size = limit, 0
        self._places: dict[Hashable, tuple[int, torch.Size]] = {}
        self._file: Any = None

    def get(self, computations: Sequence[tuple[Hashable, Callable[[], Tensor]]], device: torch.device) -> list[Tensor]:
        """For each key its [frames, width] features, computed if they are not kept."""
        found = []
        new: dict[Hashable, Tensor] = {}
        for key, compute in computations:
            if key in self._places:
                offset, shape = self._places[key]
                self._file.seek(offset)
                self._file.readinto((stored := torch.empty(shape)).numpy().data.cast("B"))
                found.append(moved(stored, device))
            else:
                found.append(features := compute())
                if self._size + sum(x.nbytes for x in (*new.values(), features)) <= self._limit:
                    new[key] = features
        if new:
            self._keep(new)
        return found

    def _keep(self, new: dict[Hashable, Tensor]) -> None:
        content = torch.cat(list(new.values())).cpu().numpy().tobytes()  # one wait for the device
        try:
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            self._file.seek(self._size)
            if self._file.write(content) < len(content):
                raise OSError("the disk is full")
        except OSError:  # checkpoints need the space more
            if self._file is not None:
                self._file.close()
            self._file, self._limit, self._places = None, 0, {}
            return
        for key, features in new.items():
            self._places[key] = (self._size, features.shape)
            self._size += features.nbytes
