"""Ways to name a column: by name, index or path into nested rows, or as several that make one."""

import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from nlpexp.data.profile import FEW_ROWS, FLAGS, NUMBER, Profile
from nlpexp.data.rows import Column, Row, Table, plain_name

DEPTH, KEYS = 3, 50  # of the objects whose keys are profiled as columns

Derive = Callable[[Mapping[str, Any]], Any]
"""From a row's values to its cell in a column that the file does not have as such."""

_REPEATED = re.compile(r" \((\d+)\)$")  # a header that has a name twice gets the index too


def bare_name(column: str) -> str:
    return _REPEATED.sub("", column)


def cell_at(values: Any, path: str) -> Any:
    """In a list, a number picks an item and a name is taken of each. A key may have dots itself."""
    if isinstance(values, Mapping):
        if path in values:
            return values[path]
        cuts = (at for at in reversed(range(len(path))) if path[at] == "." and path[:at] in values)
        return next((cell_at(values[path[:at]], path[at + 1 :]) for at in cuts), None)
    if not isinstance(values, list):
        return None
    first, _, rest = path.partition(".")
    if re.fullmatch(r"-?\d+", first):
        item = values[int(first)] if -len(values) <= int(first) < len(values) else None
        return cell_at(item, rest) if rest else item
    found = [cell for item in values if (cell := cell_at(item, path)) is not None]
    return found if found or not values else None


def find_column(table: Table, choice: Column) -> str | None:
    if str(choice) in table.columns:
        return str(choice)
    if isinstance(choice, int):
        return table.columns[choice] if -len(table.columns) <= choice < len(table.columns) else None
    if "." in str(choice) and any(cell_at(row.values, str(choice)) not in (None, []) for row in table.sample()):
        return str(choice)
    return next((column for column in table.columns if plain_name(column) == plain_name(str(choice)) != ""), None)


def joined(columns: Sequence[str]) -> Derive:
    def join(values: Mapping[str, Any]) -> Any:
        cells = [cell_at(values, column) for column in columns]
        parts = [part for cell in cells for part in (cell if isinstance(cell, list) else [cell])]
        for part in (part for part in parts if isinstance(part, list | dict)):
            return part  # which the task refuses as text
        return " ".join(text for part in parts if part is not None and part == part and (text := str(part).strip()))

    return join


def add_columns(table: Table, derived: Mapping[str, Derive]) -> None:
    def add(row: Row) -> Row:
        row.values |= {column: derive(row.values) for column, derive in derived.items()}
        return row

    if derived:
        table.rows = map(add, table.rows)


def are_flags(column: Profile, names: Sequence[str] = ()) -> bool:
    """Whether its objects say of each label if it applies. A key with one of `names` holds the answer itself."""
    objects = [cell for cell in column.filled if isinstance(cell, dict)]
    if any(name in cell for cell in objects for name in names):
        return False
    cells = (str(value).casefold() for cell in objects for value in cell.values() if value is not None)
    return len(objects) < FEW_ROWS or set(cells) <= {"", "-1", *FLAGS}


def profiles_of(table: Table, *, is_all: bool) -> dict[str, Profile]:
    """Of each column, and of each path into its objects. With `is_all`, no other table has rows of its split."""
    rows = table.sample()

    def within(path: str, cells: list[Any], depth: int) -> Iterator[tuple[str, Profile]]:
        yield path, Profile(cells, is_whole=is_all and table.is_short)
        objects = [cell if isinstance(cell, dict) else {} for cell in cells]
        keys = dict.fromkeys(key for cell in objects for key in cell)
        for key in keys if depth < DEPTH and len(keys) <= KEYS else ():
            yield from within(f"{path}.{key}", [cell.get(key) for cell in objects], depth + 1)

    columns = ((name, [row.values.get(name) for row in rows]) for name in table.columns)
    return dict(found for name, cells in columns for found in within(name, cells, 0))


def override(table: Table, field: str, choice: str | Sequence[str]) -> str:
    """Ready to type in a shell."""

    def typed(column: str) -> str:
        name = column if re.fullmatch(r"\w[\w.-]*", column) else re.sub(r"\W+", "_", column).strip("_")
        is_value = name.lower() in ("true", "false", "null", "nan", "inf") or NUMBER.fullmatch(name.replace("_", ""))
        if column not in table.columns or (column.isdecimal() and str(int(column)) == column):
            return column
        is_clear = not (is_value or _REPEATED.search(column)) and find_column(table, name) == column
        return name if is_clear else str(table.columns.index(column))

    value = typed(choice) if isinstance(choice, str) else f"[{','.join(map(typed, choice))}]"
    text = f"dataset.columns.{field}={value}"
    return text if re.fullmatch(r"[\w.=-]+", text) else shlex.quote(text)
