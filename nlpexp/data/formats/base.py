"""What a file format is to nlpexp: a name, a way to recognise its files, and a reader."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from nlpexp.data.formats.objects import json_values
from nlpexp.data.rows import Reading, Table, plain_name
from nlpexp.data.text import first_lines
from nlpexp.errors import DataError

SEPARATORS = "\t,;|"
TITLE_ROWS = 20
VALUES = 20

Stage = Literal["path", "mark", "json", "lines"]


@dataclass
class Glimpse:
    """The opening of a file. Only `path` and `suffixes` can be asked of one that may be no text."""

    path: Path
    reading: Reading
    may_be_raw: bool
    """Plain text would do, as it does for prediction."""

    @cached_property
    def suffixes(self) -> set[str]:
        return {suffix.lower() for suffix in self.path.suffixes}

    @cached_property
    def lines(self) -> list[str]:
        return first_lines(self.path, self.reading.encoding)

    @cached_property
    def filled(self) -> list[str]:
        return [line for line in self.lines if line.strip()] or [""]

    @cached_property
    def cells(self) -> list[list[str]]:
        """Of the lines that may be a header, split at any separator and spelt by `plain_name`."""
        return [list(map(plain_name, re.split(f"[{SEPARATORS}]", line))) for line in self.filled[:TITLE_ROWS]]

    @cached_property
    def known_names(self) -> int:
        """The most column names in one line."""
        return max(len(set(line) & set(self.reading.names)) for line in self.cells)

    @cached_property
    def has_header(self) -> bool:
        is_short = max(len(cell.split()) for cell in re.split(f"[{SEPARATORS}]", self.filled[0])) < 4
        return self.known_names > 1 or (is_short and bool(set(self.cells[0]) & set(self.reading.names)))

    @cached_property
    def is_json(self) -> bool:
        opening = "\n".join(self.filled[:3])
        is_named = {".json", ".jsonl", ".ndjson"} & self.suffixes and re.search(r"(?m)^\s*[\[{]", opening)
        return bool(is_named or re.match(r'\s*((\[\s*)?\{\s*"|\[\s*\[\s*"|\[".*", *\{")', opening))

    @cached_property
    def values(self) -> list[Any]:
        """The first of a JSON file."""
        with suppress(DataError):  # its reader names the place
            return [value for _, value in islice(json_values(self.path, self.reading.encoding), VALUES)]
        return []

    @cached_property
    def objects(self) -> list[dict[str, Any]]:
        return [value for value in self.values if isinstance(value, dict)]


@dataclass(frozen=True)
class FileFormat:
    name: str
    """As `dataset.format` takes it."""
    read: Callable[[Path, Reading], Table]
    fits: Callable[[Glimpse], object] | None = None
    """Without it, the format is read only by name. It may raise DataError where the user has to choose."""
    stages: tuple[Stage, ...] = ("lines",)
    """When `fits` is asked: before the file is opened; of any text, for its own mark; of JSON; of the rest."""
