"""Unit vectors under whole numbers, in FAISS: compared with all while they are few, and then with the nearest cells."""

import math
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.errors import RunError

# On macOS the wheels of faiss and torch each bring an OpenMP runtime. The second to start aborts the process unless it
# is allowed, and the two crash if both have threads.
HAS_TWO_RUNTIMES = sys.platform == "darwin"
if HAS_TWO_RUNTIMES:
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

import faiss  # noqa: E402

EXACT_UP_TO = 50_000
REGROUP_AFTER = 4  # times the size for which the cells were made
POINTS_A_CELL = 40  # for finding the cells
PROBE_QUERIES, PROBE_DEPTH, PROBE_RECALL = 300, 10, 0.975


def _limit_threads() -> None:
    """OpenMP keeps the limit for each calling thread, so every way into faiss sets it."""
    if HAS_TWO_RUNTIMES:
        faiss.omp_set_num_threads(1)


def _cells_for(size: int) -> int:
    return int(min(4 * math.sqrt(size), size / POINTS_A_CELL)) or 1


def _looking_in(cells: int) -> Any:
    settings = faiss.SearchParametersIVF()
    settings.nprobe = cells
    return settings


class Vectors:
    def __init__(self, index: Any = None) -> None:
        self._index = index

    @classmethod
    def read(cls, file: Path) -> "Vectors":
        _limit_threads()
        try:
            return cls(faiss.read_index(str(file)))
        except (RuntimeError, MemoryError) as error:
            raise RunError(f"{file} is missing or damaged. Copy the index again, or make a new one.") from error

    def write(self, file: Path) -> None:
        try:
            faiss.write_index(self._index, str(file))
        except RuntimeError as error:
            raise OSError(str(error)) from error

    def __len__(self) -> int:
        return 0 if self._index is None else self._index.ntotal

    @property
    def is_exact(self) -> bool:
        return not isinstance(self._index, faiss.IndexIVF)

    def remove(self, numbers: np.ndarray) -> None:
        _limit_threads()
        if len(numbers) and len(self):
            self._index.remove_ids(numbers)

    def add(self, numbers: np.ndarray, vectors: np.ndarray) -> None:
        _limit_threads()
        if self._index is None:
            self._index = faiss.IndexIDMap(faiss.IndexFlatIP(vectors.shape[1]))
        size = len(self) + len(numbers)
        if size <= EXACT_UP_TO if self.is_exact else _cells_for(size // REGROUP_AFTER) <= self._index.nlist:
            self._index.add_with_ids(vectors, numbers)
        else:
            numbers, vectors = map(np.concatenate, zip(*self._held(), (numbers, vectors), strict=True))
            self._index = _in_cells(numbers, vectors)
        if not self.is_exact:
            self._widen(vectors)

    def _held(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """All numbers and vectors, in parts."""
        index = self._index
        if self.is_exact:
            return [(faiss.vector_to_array(index.id_map), index.index.reconstruct_n(0, len(self)))]
        cells, parts = index.invlists, []
        for cell in filter(cells.list_size, range(index.nlist)):
            size = cells.list_size(cell)
            codes = faiss.rev_swig_ptr(cells.get_codes(cell), size * cells.code_size).reshape(size, -1)
            parts.append((faiss.rev_swig_ptr(cells.get_ids(cell), size).copy(), index.sq.decode(codes)))
        return parts

    def _widen(self, added: np.ndarray) -> None:
        """Look in as many cells as it takes for some of the new vectors to find nearly all their true neighbours."""
        if self._index.nprobe > 1 and len(added) < PROBE_QUERIES:  # too few to tell, or to change much
            return
        index, queries = self._index, added[np.random.default_rng(0).permutation(len(added))[:PROBE_QUERIES]]
        # Each finds itself first, which no real query does.
        truth = index.search(queries, PROBE_DEPTH + 1, params=_looking_in(index.nlist))[0][:, 1:]
        while index.nprobe < index.nlist:
            found = index.search(queries, PROBE_DEPTH + 1)[0][:, 1:]
            if (found >= truth[:, -1:] - 1e-6).mean() >= PROBE_RECALL:
                break
            index.nprobe = min(index.nlist, math.ceil(1.25 * index.nprobe))

    def nearest(self, query: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Numbers and cosines, the nearest first."""
        _limit_threads()
        count, options = min(count, len(self)), {}
        if not count:
            return np.empty(0, np.int64), np.empty(0, np.float32)
        if not self.is_exact:  # enough cells to hold that many
            cells = max(self._index.nprobe, math.ceil(4 * count * self._index.nlist / len(self)))
            options = {"params": _looking_in(cells)}
        [cosines], [numbers] = self._index.search(query[None], count, **options)
        return numbers[numbers >= 0], cosines[numbers >= 0]


def _in_cells(numbers: np.ndarray, vectors: np.ndarray) -> Any:
    """In fp16, which halves what a query reads, and moves a cosine by about 0.0001."""
    width, cells = vectors.shape[1], _cells_for(len(vectors))
    index = faiss.IndexIVFScalarQuantizer(
        faiss.IndexFlatIP(width), width, cells, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT, False
    )
    index.cp.max_points_per_centroid, index.cp.min_points_per_centroid = POINTS_A_CELL, 1
    index.train(vectors)
    index.add_with_ids(vectors, numbers)
    return index
