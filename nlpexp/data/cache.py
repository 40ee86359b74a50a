"""Encoded examples, in memory or as a memory-mapped Arrow file."""

import json
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from safetensors.numpy import load_file, save_file

from nlpexp.data.cache_budget import note_use, prune, touch
from nlpexp.data.code import package_digest
from nlpexp.data.findings import Findings
from nlpexp.errors import RunError
from nlpexp.io.files import staged, writing

Example = dict[str, Any]
"""Flat NumPy arrays and numbers. `length` is its cost in tokens and `record` the index of the record it came from."""

WRITE_BYTES = 2**24  # in memory at once


class Examples:
    """Random access to examples, with the two columns that planning needs held as arrays."""

    def __init__(self, rows: Any, lengths: Sequence[int], records: Sequence[int]) -> None:
        self._rows = rows
        self.lengths = np.asarray(lengths, dtype=np.int64)
        self.records = np.asarray(records, dtype=np.int64)

    @classmethod
    def in_memory(cls, examples: Iterable[Example]) -> "Examples":
        rows = list(examples)
        return cls(rows, [row["length"] for row in rows], [row["record"] for row in rows])

    def __len__(self) -> int:
        return len(self.lengths)

    def take(self, indices: Iterable[int]) -> list[Example]:
        return [self._rows[int(index)] for index in indices]

    def of_records(self, chosen: np.ndarray) -> "Examples":
        """Those of some records, in memory. `chosen` ascends, and the records are numbered anew."""
        some = self.take(np.flatnonzero(np.isin(self.records, chosen)))
        return Examples.in_memory(row | {"record": int(np.searchsorted(chosen, row["record"]))} for row in some)


class _ArrowRows:
    """Rows as views into the mapped file."""

    def __init__(self, table: Any) -> None:
        self._columns = dict(zip(table.column_names, table.columns, strict=True))

    def __getitem__(self, index: int) -> Example:
        cells = {name: column[index] for name, column in self._columns.items()}
        return {
            name: cell.values.to_numpy(zero_copy_only=False) if hasattr(cell.type, "value_type") else cell.as_py()
            for name, cell in cells.items()
        }


def default_cache_dir() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("NLPEXP_CACHE") or Path(home) / "nlpexp")


def cached(folder: Path, key: str, encode: Callable[[Findings], Iterable[Example]], findings: Findings) -> Examples:
    """The examples stored under `key`, encoded first if need be. What encoding found is stored with them."""
    arrow, notes = folder / f"{key}.arrow", folder / f"{key}.json"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        note_use(folder, notes)
        with FileLock(folder / f"{key}.lock"):  # one process encodes while the others wait
            try:
                return _open(arrow, notes, findings)
            except (OSError, ValueError, KeyError, TypeError):  # absent or damaged
                notes.unlink(missing_ok=True)
                found = Findings()
                count = _write(arrow, encode(found))
                notes.write_text(
                    json.dumps({"examples": count, "checksum": _checksum(arrow), "findings": found.to_json()})
                )
                examples = _open(arrow, notes, findings)
        prune(folder)
        return examples
    except OSError as error:
        raise RunError(f"The cache in {folder} cannot be written: {error}. Free space or set cache_dir.") from error


def cached_arrays(folder: Path, key: str, compute: Callable[[], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    key = f"{key}-{package_digest()[:16]}"
    file, notes = folder / f"{key}.safetensors", folder / f"{key}.json"
    with writing(file):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{key}.lock"):
            try:
                if str(_checksum(file)) == notes.read_text():
                    touch(notes)
                    return load_file(file)
            except (OSError, ValueError):  # absent or damaged
                pass
            arrays = {name: np.ascontiguousarray(array) for name, array in compute().items()}
            with staged(file) as partial:
                save_file(arrays, partial)
            notes.write_text(str(_checksum(file)))
            return arrays


def _checksum(file: Path) -> int:
    """Neither Arrow nor safetensors notices a changed byte among its numbers."""
    total = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            total = zlib.crc32(block, total)
    return total


def _batches(examples: Iterable[Example]) -> Iterator[list[Example]]:
    batch: list[Example] = []
    size = 0
    for example in examples:
        batch.append(example)
        if (size := size + sum(getattr(x, "nbytes", 0) + sys.getsizeof(x) for x in example.values())) >= WRITE_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _write(path: Path, examples: Iterable[Example]) -> int:
    import pyarrow

    # A new file rather than a rewrite, since another run may have the old one mapped.
    partial, count = path.with_suffix(".partial"), 0
    with ExitStack() as stack:
        stream, writer, schema = stack.enter_context(partial.open("wb")), None, None
        for batch in _batches(examples):
            table = pyarrow.Table.from_pylist(batch)
            if writer is None:
                writer = stack.enter_context(pyarrow.ipc.new_stream(stream, schema := table.schema))
            writer.write_table(table.select(schema.names).cast(schema))  # type: ignore[union-attr]
            count += len(batch)
    partial.replace(path)
    return count


def _open(arrow: Path, notes: Path, findings: Findings) -> Examples:
    import pyarrow

    stored = json.loads(notes.read_text())
    if _checksum(arrow) != stored["checksum"]:
        raise ValueError("damaged")
    examples = Examples.in_memory([])
    if stored["examples"]:
        table = pyarrow.ipc.open_stream(pyarrow.memory_map(str(arrow))).read_all()
        examples = Examples(_ArrowRows(table), table["length"].to_numpy(), table["record"].to_numpy())
    findings.extend(stored["findings"])
    return examples
