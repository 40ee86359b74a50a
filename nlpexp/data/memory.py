"""Data that a Python caller holds: a DataFrame, a Series, a `datasets.Dataset`, or a list of dicts."""

import hashlib
import json
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.audio import SUFFIXES
from nlpexp.data.cache_budget import note_use
from nlpexp.data.hub import dataset_rows
from nlpexp.data.rows import Row, Table
from nlpexp.data.text import HALF_A_CHARACTER, SURROGATE
from nlpexp.errors import DataError
from nlpexp.io.files import writing


def _is(value: Any, module: str, kind: str) -> bool:
    """Without importing the module, which a caller who has such a value has done."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], kind))


def is_table(value: Any) -> bool:
    return _is(value, "pandas", "DataFrame") or _is(value, "datasets", "Dataset")


def _cell(value: Any) -> Any:
    if type(value) is str:
        return value
    if isinstance(value, np.datetime64):  # as a list it would be a count of nanoseconds
        value = None if np.isnat(value) else str(value)
    elif isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    elif isinstance(value, list) and any(isinstance(item, np.generic) for item in value):
        value = list(map(_cell, value))
    is_missing = (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType")
    return None if is_missing else value


def rows_of(data: Any, name: str) -> Iterator[dict[str, Any]]:
    if _is(data, "datasets", "DatasetDict"):
        raise DataError(f"{name} has the splits {', '.join(data)}. Pass one, as in data['train'].")
    if _is(data, "pandas", "DataFrame"):
        if not data.columns.is_unique:
            raise DataError(f"{name} has two columns called {data.columns[data.columns.duplicated()][0]}. Drop one.")
        rows: Iterable[Any] = data.to_dict("records")
    elif _is(data, "datasets", "Dataset"):
        rows = (row.values for row in dataset_rows(data.with_format(None), name))
    elif isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise DataError(f"{name} is a {type(data).__name__}. Pass a path, a DataFrame, a Dataset or a list of dicts.")
    else:
        rows = data
    for number, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise DataError(f"{name}[{number}] is {row!r:.60}. Give each row as a dict of its columns.")
        yield {str(column): _cell(value) for column, value in row.items()}


def as_rows(data: Any) -> Any:
    """A list or Series of texts as rows. Any other data is left as it is."""
    if is_table(data) or isinstance(data, str | Mapping) or not isinstance(data, Iterable):
        return data
    return (item if isinstance(item, Mapping) else {"text": _cell(item) or ""} for item in data)


def _has_half_a_character(value: Any) -> bool:
    if isinstance(value, str):
        return not value.isascii() and bool(SURROGATE.search(value))
    return isinstance(value, list | tuple | dict) and any(
        map(_has_half_a_character, value.values() if isinstance(value, dict) else value)
    )


def input_tables(inputs: Any, shorthand: Callable[[Any], dict[str, Any]], *, may_name_files: bool) -> list[Table]:
    """For a table, or for inputs that are dicts or a task's `shorthand`. Those with the same keys make a table."""
    if isinstance(inputs, str | Mapping) or not isinstance(inputs, Iterable):
        raise DataError("Pass a file that exists, a table, or a list of inputs, even for one: predict([text]).")
    given = inputs if is_table(inputs) else (one if isinstance(one, Mapping) else shorthand(one) for one in inputs)
    rows = [
        Row(values, "input", number, (), HALF_A_CHARACTER if _has_half_a_character(values) else None, may_name_files)
        for number, values in enumerate(rows_of(given, "input"))
    ]
    return [Table("input", keys, list(alike)) for keys, alike in groupby(rows, lambda row: list(row.values))]


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else sorted(value) if isinstance(value, set) else str(value)


def _anchored(value: Any) -> Any:
    """A manifest's paths start from its own folder, and the caller's from the working directory."""
    is_clip = isinstance(value, str | Path) and str(value).lower().endswith(SUFFIXES) and os.path.isfile(value)  # noqa: PTH113
    return str(Path(value).absolute()) if is_clip else value


def as_file(data: Any, split: str, cache_dir: Path) -> Path:
    """JSON Lines, named by its content, so that the same data finds the same run and any process can read it."""
    home, total = cache_dir.absolute() / "given", hashlib.sha256()
    note_use(cache_dir, home)
    with writing(home):
        home.mkdir(parents=True, exist_ok=True)
        partial = home / f"{uuid.uuid4().hex}.partial"
        try:
            with partial.open("wb") as stream:
                for row in rows_of(data, split):
                    line = json.dumps({key: _anchored(cell) for key, cell in row.items()}, default=_plain).encode()
                    total.update(line)
                    stream.write(line + b"\n")
            (folder := home / total.hexdigest()[:16]).mkdir(exist_ok=True)
            return partial.replace(folder / f"{split}.jsonl")
        finally:
            partial.unlink(missing_ok=True)
