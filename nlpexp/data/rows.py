"""The shapes that data takes: rows as a file has them, and the records that a task makes of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nlpexp.errors import DataError, suggest

Column = str | int


@dataclass(slots=True)
class Row:
    """One input. A reader keys `values` by column; `select` re-keys them by the task's fields."""

    values: dict[str, Any]
    source: str
    line: int
    item_lines: Sequence[int] = ()
    """The line of each list item, where a row spans lines as a sentence in a column file does."""

    def place(self, item: int = 0) -> str:
        return f"{self.source}:{self.item_lines[item] if item < len(self.item_lines) else self.line}"


@dataclass(slots=True, kw_only=True)
class Record:
    """What every task's record has. `labelled` is false where there is no reference to score against."""

    id: str | int
    place: str = field(repr=False)  # the repr is hashed as the content, and files may move
    labelled: bool
    context: bool = False
    """It is there for others to be compared with, and gets no prediction of its own."""


@dataclass(frozen=True)
class Field:
    """Something a task reads from each row, with the column names it usually goes by."""

    name: str
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    required: bool = False
    position: int | None = None
    """Its usual column in a table without a header."""
    target: bool = False
    """A reference answer: training needs it and prediction does not."""


@dataclass
class Table:
    """A file's rows, with the names of its columns in order."""

    source: str
    columns: list[str]
    rows: Iterable[Row]
    defaults: dict[str, str] = field(default_factory=dict)
    """Columns that the format itself assigns to fields."""
    headerless: bool = False


ID = Field("id", aliases=("idx", "sent_id"))


def choose_columns(
    table: Table, fields: Sequence[Field], chosen: Mapping[str, Column | None], *, strict: bool
) -> dict[str, str]:
    """Map fields to columns: the user's choice, else the format's default, else a usual name.

    With `strict`, a chosen column must exist. Without it, the choice is only tried first: a saved run remembers
    its columns, yet must read files that use the field names, or that have no answers.
    """
    found: dict[str, str] = {}
    for wanted in fields:
        choice = chosen.get(wanted.name)
        column = None if choice is None else _find(table, choice)
        if not strict and isinstance(choice, int) and not table.headerless:
            # The index was for another file. This one names its columns, and may lack the answers.
            column = wanted.name if wanted.name in table.columns else column
            column = None if column in found.values() else column
        if choice is not None and column is None and strict:
            raise DataError(
                f"{table.source} has no column {choice!r} (dataset.columns.{wanted.name}; indices start at 0). "
                + suggest(str(choice), table.columns)
            )
        column = column or table.defaults.get(wanted.name) or _usual(table, wanted)
        if column is None and table.headerless and wanted.position is not None:
            column = _find(table, wanted.position)
            column = None if column in found.values() else column
        if column is not None:
            found[wanted.name] = column
    for wanted in fields:
        if wanted.name not in found and (wanted.required or (wanted.target and strict)):
            raise DataError(
                f"{table.source}: no column holds the {wanted.name}; its columns are {', '.join(table.columns)}. "
                f"Name it with dataset.columns.{wanted.name}=<name or index>."
            )
    return found


def _find(table: Table, choice: Column) -> str | None:
    if str(choice) in table.columns:
        return str(choice)
    if isinstance(choice, int):
        return table.columns[choice] if -len(table.columns) <= choice < len(table.columns) else None
    return next((column for column in table.columns if column.lower() == choice.lower()), None)


def _usual(table: Table, wanted: Field) -> str | None:
    for name in (wanted.name, *wanted.aliases):
        if column := _find(table, name):
            return column
    candidates = [column for column in table.columns if column.lower().endswith(wanted.suffixes)]
    if len(candidates) > 1:
        raise DataError(
            f"{table.source}: the {wanted.name} could be any of {', '.join(candidates)}. "
            f"Choose one, as in dataset.columns.{wanted.name}={candidates[0]}."
        )
    return candidates[0] if candidates else None


def select(row: Row, columns: Mapping[str, str]) -> Row:
    values = {name: row.values.get(column) for name, column in columns.items()}
    return Row(values, row.source, row.line, row.item_lines)
