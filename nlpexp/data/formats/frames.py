"""JSON that has no object for each row: one object for the whole table, as pandas writes it, or a list for each row."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.grids import Cells, table_of
from nlpexp.data.formats.objects import json_values, table_of_objects
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Reading, Row, Table, plain_name


def _are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _rows_in(whole: dict[str, Any], names: Collection[str]) -> list[dict[str, Any]]:
    """Empty if it may be one row."""
    parts = list(whole.values())
    if isinstance(whole.get("columns"), list) and _are(list, whole.get("data")):
        return [dict(zip(map(str, whole["columns"]), cells, strict=False)) for cells in whole["data"]]
    if _are(dict, parts) and parts[0] and all(key.isdecimal() for part in parts for key in part):
        return [{name: column.get(key) for name, column in whole.items()} for key in parts[0]]
    if any(plain_name(key) in names for key in whole):
        is_even = _are(list, parts) and len(set(map(len, parts))) == 1 < len(parts)
        is_by_column = is_even and any(Profile(part[:100]).kind == "text" for part in parts)
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*parts, strict=True)] if is_by_column else []
    if _are(dict, parts) and len(parts) > 1 and parts[0].keys() == parts[1].keys():
        return [{"id": key} | row for key, row in whole.items()]
    lists = [part for part in parts if isinstance(part, list)]
    is_wrapped = (
        len(lists) == 1 and _are(dict, lists[0]) and not any(isinstance(part, str) and " " in part for part in parts)
    )
    return lists[0] if is_wrapped else []


def fits(file: Glimpse) -> bool:
    if len(file.values) == len(file.objects) == 1:
        return bool(_rows_in(file.objects[0], file.reading.names))
    return len(file.values) > 1 and _are(list, file.values)


def _text(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell, ensure_ascii=False)


def _grid(path: Path, encoding: str | None) -> Iterator[Cells]:
    for row, value in json_values(path, encoding):
        problem = row.problem or (not isinstance(value, list) and f"expected a list, found {value!r:.60}.")
        yield row.line + max(0, row.within_line - 1), problem or list(map(_text, value))


def read(path: Path, reading: Reading) -> Table:
    first, whole = next(json_values(path, reading.encoding), (Row({}, str(path), 1), None))
    if not isinstance(whole, dict):
        return table_of(str(path), _grid(path, reading.encoding), reading, "Give every row all its cells.")
    first.require_sound()
    rows = [
        Row(values, str(path), first.line, within_line=n) for n, values in enumerate(_rows_in(whole, reading.names), 1)
    ]
    return table_of_objects(path, lambda: rows)


FORMAT = FileFormat("json_table", read, fits, ("json",))
