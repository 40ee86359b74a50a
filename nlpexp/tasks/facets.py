"""A table's columns that no field reads and that have few values, such as a channel or a country."""

from collections.abc import Collection
from typing import Any

from nlpexp.data.rows import SUGGESTED, Table

MOST_COLUMNS, MOST_VALUES, LONGEST = 10, 30, 60
MOST_SHARED = 10_000  # combinations

Cells = tuple[tuple[str, str], ...]


def _has_few_values(cells: list[Any]) -> bool:
    if not all(cell is None or isinstance(cell, str | int | float) for cell in cells):
        return False
    values = set(map(str, cells))
    return 0 < len(values) <= min(MOST_VALUES, len(cells) // 2) and max(map(len, values)) <= LONGEST


class Facets:
    def __init__(self, table: Table, unread: Collection[str | None]) -> None:
        free = [name for name in table.columns if name in unread and name != SUGGESTED]
        few = [name for name in free if _has_few_values([row.values.get(name) for row in table.sample()])]
        self.columns = {f"cells.{name}": name for name in few[:MOST_COLUMNS]}
        """By the key under which a row carries it past the task."""
        self._shared: dict[Cells, Cells] = {}  # so that a record costs one reference more

    def take(self, values: dict[str, Any]) -> Cells:
        if not self.columns:
            return ()
        popped = ((name, values.pop(key, None)) for key, name in self.columns.items())
        cells = tuple((name, "" if cell is None else str(cell).strip()[:LONGEST]) for name, cell in popped)
        return self._shared.setdefault(cells, cells) if len(self._shared) < MOST_SHARED else cells
