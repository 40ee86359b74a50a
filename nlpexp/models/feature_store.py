"""Outputs of frozen layers, kept from one epoch to the next."""

import tempfile
from collections.abc import Callable, Hashable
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

    def get(self, key: Hashable, compute: Callable[[], Tensor], device: torch.device) -> Tensor:
        if self._file is not None and key in self._places:
            offset, shape = self._places[key]
            stored = torch.empty(shape)
            self._file.seek(offset)
            self._file.readinto(stored.numpy().data.cast("B"))
            return moved(stored, device)
        features = compute()
        if self._size + features.nbytes <= self._limit:
            self._keep(key, features)
        return features

    def _keep(self, key: Hashable, features: Tensor) -> None:
        try:
            if self._file is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115
            self._file.seek(self._size)
            if self._file.write(features.cpu().numpy().tobytes()) < features.nbytes:
                raise OSError("the disk is full")
        except OSError:  # checkpoints need the space more
            if self._file is not None:
                self._file.close()
            self._file, self._limit = None, 0
            return
        self._places[key] = (self._size, features.shape)
        self._size += features.nbytes
