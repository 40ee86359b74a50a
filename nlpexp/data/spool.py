"""Records on disk, for a corpus that must not be held in memory."""

import pickle
import tempfile
import threading
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np

from nlpexp.io.files import writing

T = TypeVar("T")

_SEEKING = threading.Lock()  # a file has one position for all threads


class Spool(Sequence[T]):
    """A nameless file that only this process writes and reads, and 16 bytes of memory for each item."""

    def __init__(self, file: IO[bytes], extents: np.ndarray) -> None:
        self._file, self._extents = file, extents

    @classmethod
    def of(cls, items: Iterable[T], folder: Path) -> "Spool[T]":
        extents = array("q")
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
            for item in items:
                start = file.tell()
                extents.extend((file.write(pickle.dumps(item)), start))
            file.flush()
        return cls(file, np.frombuffer(extents, np.int64).reshape(-1, 2))

    def __len__(self) -> int:
        return len(self._extents)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return Spool(self._file, self._extents[index])
        size, start = self._extents[index].tolist()
        with _SEEKING:
            self._file.seek(start)
            packed = self._file.read(size)
        return pickle.loads(packed)


def pick(items: Sequence[T], indices: np.ndarray) -> Sequence[T]:
    return items[indices] if isinstance(items, Spool) else [items[index] for index in indices.tolist()]


def keep(items: Sequence[T], wanted: Callable[[T], bool]) -> Sequence[T]:
    kept = np.fromiter(map(wanted, items), bool, len(items))
    return items if kept.all() else pick(items, np.flatnonzero(kept))
