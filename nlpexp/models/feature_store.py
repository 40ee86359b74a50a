"""Outputs of frozen layers, kept from one epoch to the next."""

import os
import tempfile
from collections.abc import Callable, Hashable
from typing import IO

import torch
from torch import Tensor

from nlpexp.data.cache import default_cache_dir


class FeatureStore:
    """Fills a nameless file up to `limit` bytes. The system removes it when the process ends, however it ends."""

    def __init__(self, limit: int) -> None:
        self._limit, self._size = limit, 0
        self._places: dict[Hashable, tuple[int, torch.Size]] = {}
        self._file: IO[bytes] | None = None

    def get(self, key: Hashable, compute: Callable[[], Tensor], device: torch.device) -> Tensor:
        if self._file is not None and key in self._places:
            offset, shape = self._places[key]
            stored = torch.empty(shape)
            os.preadv(self._file.fileno(), [stored.numpy().data.cast("B")], offset)
            return stored.to(device)
        features = compute()
        if self._size + features.nbytes <= self._limit:
            self._keep(key, features)
        return features

    def _keep(self, key: Hashable, features: Tensor) -> None:
        try:
            if self._file is None:
                default_cache_dir().mkdir(parents=True, exist_ok=True)  # not /tmp, which may be memory
                self._file = tempfile.TemporaryFile(dir=default_cache_dir())  # noqa: SIM115
            if os.pwrite(self._file.fileno(), features.cpu().numpy().tobytes(), self._size) < features.nbytes:
                raise OSError("the disk is full")
        except OSError:  # checkpoints need the space more
            if self._file is not None:
                self._file.close()
            self._file, self._limit = None, 0
            return
        self._places[key] = (self._size, features.shape)
        self._size += features.nbytes
