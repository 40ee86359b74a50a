"""Label Studio's audio: the files behind its URLs, and a row for each segment that has a transcript."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from nlpexp.data.audio import SUFFIXES
from nlpexp.data.rows import Reading, Row, Table, listed, plain_name

_URL = re.compile(r"(?:.*/data/local-files/?\?d=|.*/data/(?=upload/)|\w+://[^/]+/)([^?#&]+).*")
_UPLOADED = re.compile(r"\A[0-9a-f]{8}-")  # it puts this before the name of a file


class _Recordings:
    """Those under the export's folder. Nothing is fetched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for file in self._folder.rglob("*"):
            found[file.name.replace(" ", "_")].append(file.relative_to(self._folder))  # as an upload spells it
        return found

    def find(self, remote: Path) -> Path | None:
        """By the longest end of the URL's path that is here, or else by a name that only one file has."""
        for start in range(len(remote.parts)):
            if os.path.isfile(self._folder / (end := Path(*remote.parts[start:]))):  # noqa: PTH113 (pathlib raises on a long name)
                return end
        names = (remote.name.replace(" ", "_"), _UPLOADED.sub("", remote.name))
        return next((files[0] for name in names if len(files := self._by_name.get(name, [])) == 1), None)


def _located(row: Row, recordings: _Recordings, taken: dict[Path, Path]) -> Row:
    for name, cell in row.values.items():
        if not isinstance(cell, str) or not (url := _URL.fullmatch(cell)) or os.path.isfile(cell):  # noqa: PTH113
            continue
        if (remote := Path(unquote(url[1]))).suffix.lower() not in SUFFIXES:
            continue
        if (file := recordings.find(remote)) and taken.setdefault(file, remote) == remote:
            row.values[name] = str(file)
        else:
            row.problem = f"no file under the export's folder is known to be {cell:.120}. Put it there, as {remote}."
    return row


def _segments(transcript: Any, regions: Sequence[Any]) -> list[dict[str, Any]]:
    """JSON-MIN and CSV list the texts without their times, in the order of the regions."""
    items = listed(transcript)
    items = items if isinstance(items, list) else [] if items is None else [items]
    if all(isinstance(item, dict) for item in items):
        return items
    for own in (own for own in regions if own and len(own) == len(items)):
        return [region | {"text": [text]} for region, text in zip(own, items, strict=True)]
    return []


def to_clips(table: Table, regions: Sequence[str], reading: Reading, *, is_flat: bool) -> None:
    """`regions` are the controls that mark segments."""
    recordings, taken = _Recordings(Path(table.source).parent), dict[Path, Path]()
    usual = {plain_name(name) for field in reading.fields if field.target for name in (field.name, *field.aliases)}
    named = [column for column in table.columns if plain_name(column) in usual]
    columns = table.rivals.get("text") or ([table.defaults["text"]] if "text" in table.defaults else named)

    def clips(row: Row) -> Iterator[Row]:
        marked = [row.values.get(name) for name in regions if is_flat]
        parts = defaultdict[tuple[Any, Any], dict[str, str]](dict)
        for column in () if row.problem else columns:
            for segment in _segments(row.values.get(column), marked):
                parts[segment["start"], segment.get("end")][column] = " ".join(map(str, segment["text"]))
        if not parts:
            yield row
        shared = {key: value for key, value in row.values.items() if key not in (*columns, "duration")}
        for number, ((start, end), texts) in enumerate(parts.items(), 1):
            yield row.with_values(shared | texts | {"id": f"{shared.get('id')}-{number}", "offset": start, "end": end})

    rows = [clip for row in table.rows for clip in clips(_located(row, recordings, taken))]
    table.columns, table.rows = (
        list(dict.fromkeys([*table.columns, *(key for row in rows for key in row.values)])),
        rows,
    )
