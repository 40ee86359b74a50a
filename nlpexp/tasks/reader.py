"""From tables to a task's records."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from nlpexp.config.plan import Decision
from nlpexp.data.columns.addresses import add_columns, cell_at, find_column, override
from nlpexp.data.columns.asking import Unclear
from nlpexp.data.columns.choice import GIVEN, Chooser
from nlpexp.data.findings import Findings
from nlpexp.data.rows import AS_UNSURE, ID, SUGGESTED, Choice, Column, Record, Row, Table
from nlpexp.data.sources import Source
from nlpexp.data.spans import SpanRules
from nlpexp.errors import DataError, suggest
from nlpexp.tasks.base import Task
from nlpexp.tasks.facets import Facets

GROUP = "dataset.group_by"
ROWS_TRIED = 50


@dataclass
class Reader:
    task: Task
    columns: Mapping[str, Choice]
    skip_bad_rows: bool = False
    group_by: Column | None = None
    spans: SpanRules = field(default_factory=SpanRules)
    numbered: bool = True
    marks_picked: bool = False
    takes_overrides: bool = False
    """Whether the user can set `dataset.columns`, which the commands on a saved run do not take."""
    by_layout: bool = False
    """`dataset.read_by=layout`."""
    keeps_cells: bool = False
    """Whether records get their `cells`, which only a run has use for."""

    @classmethod
    def of(cls, task: Task, source: Source) -> "Reader":
        spans = SpanRules(source.overlaps, source.offsets)
        options = {"takes_overrides": True, "by_layout": source.read_by == "layout"}
        options |= {"marks_picked": not source.hold_out_unsure, "keeps_cells": True}
        return cls(task, source.columns, source.skip_bad_rows, source.group_by, spans, **options)

    def __post_init__(self) -> None:
        self.chosen: dict[tuple[str, ...], dict[str, str]] = {}
        """For each list of columns that was met, the column of each field."""
        self.formats: list[str] = []
        self.decisions: list[Decision] = []
        """For the plan: the columns of the first training file that the user did not choose."""
        self.unread: list[str] = []
        """Its columns that no field has."""

    def read(
        self, tables: Iterable[Table], findings: Findings, *, strict: bool, needs_groups: bool = False
    ) -> Iterator[Record]:
        """A record without an id of its own gets its position, from 0, or else the id ""."""
        position, tables = 0, list(tables)
        for table in tables:
            group_column = self._group_column(table, needed=needs_groups)
            # A file from `suggest` has the fields' own names, whatever the other files call their columns.
            suggested = {SUGGESTED: SUGGESTED} if SUGGESTED in table.columns else {}
            is_strict = strict and not suggested
            chooser = self._chooser(table, strict=is_strict, is_all=len(tables) == 1, unguessed=group_column)
            found, start = self._choose(chooser, findings), position
            id_of = self._ids(table, found.get("id"), findings)
            errors: list[DataError] = []
            facets = Facets(table, [*chooser.free(), group_column] if found and self.keeps_cells else [])
            taken = found | suggested | facets.columns | ({GROUP: group_column} if group_column else {})
            for row in self._rows(table, taken, self.spans, findings):
                position += 1
                try:
                    row.require_sound()
                    group, is_picked = row.values.pop(GROUP, None), row.values.pop(SUGGESTED, None) == AS_UNSURE
                    cells = facets.take(row.values)
                    record = self.task.read(row, id_of(row, position - 1), findings)
                except DataError as error:
                    if not self.skip_bad_rows:
                        raise
                    errors.append(errors[0] if errors else error)
                    findings.add("bad_rows", row.place(), f"Bad rows are skipped, such as {errors[0]}")
                    continue
                if record is not None:
                    record.is_picked, record.cells = is_picked and self.marks_picked, cells
                    if group_column:
                        record.group = None if group is None else str(group).strip() or None
                        if record.group is None:
                            message = "Rows have no value for dataset.group_by, so each is a group of its own"
                            findings.add("no_group", record.place, message)
                    yield record
            findings.absorb(table.findings)
            for line in table.blank_lines or ():
                findings.add("blank_lines", f"{table.source}:{line}", "Blank lines are skipped, and get no row")
            if 2 * len(errors) > position - start:
                raise DataError(f"Most rows of {table.source} are bad, which is too many to skip. {errors[0]}")

    def _rows(self, table: Table, found: Mapping[str, str], spans: SpanRules, findings: Findings) -> Iterable[Row]:
        return self.task.tidy((row if row.problem else row.select(found) for row in table.rows), spans, findings)

    def _ids(self, table: Table, column: str | None, findings: Findings) -> Callable[[Row, int], str | int]:
        """A position that stands in for an id is marked where another row may have it as its own."""
        cells = (row.values.get(column) for row in table.sample()) if column and not self.by_layout else ()
        given = {str(id) for id in map(_id, cells) if id is not None}
        may_clash = not table.is_short and any(id.isdecimal() for id in given)

        def id_of(row: Row, position: int) -> str | int:
            cell = row.values.get("id")
            if cell is not None and (id := _id(cell)) is not None and (id is cell or not self.by_layout):
                return id
            if not (self.numbered and given):
                return position if self.numbered else ""
            message = f"Rows have nothing in the column {column}, and are named by their position"
            findings.add("no_id", row.place(), message)
            return f"row {position}" if may_clash or str(position) in given else position

        return id_of

    def _group_column(self, table: Table, *, needed: bool) -> str | None:
        column = None if self.group_by is None else find_column(table, self.group_by)
        if column is None and self.group_by is not None and needed:
            raise DataError(
                f"dataset.group_by: {table.source} has no column {self.group_by!r}. "
                + suggest(str(self.group_by), table.columns)
            )
        if column is not None and column not in table.columns:
            add_columns(table, {column: partial(cell_at, path=column)})
        return column

    # Columns

    def _chooser(self, table: Table, **options: Any) -> Chooser:
        alike, first = self.chosen.get(tuple(table.columns)), next(iter(self.chosen.values()), None)
        options |= {"earlier": alike or first, "is_alike": bool(alike), "takes_overrides": self.takes_overrides}
        chooser = Chooser(table, (*self.task.fields, ID), self.columns, by_layout=self.by_layout, **options)
        chooser.reads = partial(self._reads, chooser, ())
        return chooser

    def _choose(self, chooser: Chooser, findings: Findings) -> dict[str, str]:
        table = chooser.table
        if table.format not in self.formats:
            self.formats.append(table.format)
        if not table.sample() and (table.is_short or not (self.skip_bad_rows and table.columns)):
            return {}  # it is empty, or its bad rows are about to be named
        found = chooser.choose()
        if chooser.strict and not self.chosen:
            self.decisions = [
                Decision(f"dataset.columns.{name}", chooser.parts.get(name, column), chooser.reasons[name])
                for name, column in found.items()
                if chooser.reasons[name] != GIVEN
            ]
            entered = tuple(column for column in found.values() if column not in table.columns)
            self.unread = [
                name
                for name in chooser.free()
                if name in table.columns and not any(path.startswith(f"{name}.") for path in entered)
            ]
        if chooser.strict and not chooser.is_alike:
            for message in self._worth_reading(chooser):
                findings.add("unread_columns", table.source, message)
        self.chosen.setdefault(tuple(table.columns), found)
        return found

    def _reads(self, asking: Chooser, tried: tuple[str, ...], name: str, choice: Choice) -> bool:
        """Whether most of the first rows give records with this choice, or it leads to a question on another field."""
        if name in tried:
            return False
        rows = [row.with_values(dict(row.values)) for row in asking.table.sample()]
        table = replace(asking.table, rows=rows, findings=Findings())
        trial = replace(asking, table=table, chosen={**asking.chosen, name: choice})
        trial.reads = partial(self._reads, trial, (*tried, name))
        try:
            found = trial.choose()
            table.rows = table.sample()[:ROWS_TRIED]
            # What another key decides does not speak against a column.
            spans = SpanRules("longest", self.spans.offsets)
            sound = [self._is_sound(row) for row in self._rows(table, found, spans, Findings())]
        except DataError as error:
            return isinstance(error, Unclear) or "dataset.offsets" in str(error)
        return 2 * sum(sound) >= len(sound)

    def _is_sound(self, row: Row) -> bool:
        try:
            row.require_sound()
            self.task.read(row, 0, Findings())
        except DataError:
            return False
        return True

    def _worth_reading(self, chooser: Chooser) -> Iterator[str]:
        table, found = chooser.table, chooser.found
        for wanted in self.task.fields:
            name = wanted.name
            if wanted.content == "second_text" and name not in found and not wanted.target:
                texts = [column for column, own in chooser.free().items() if own.kind == "text" and not own.is_listed]
                for column in (column for column in texts[:3] if chooser.reads(name, column)):
                    both = override(table, "text", [*chooser.parts.get("text", [found["text"]]), column])
                    yield (
                        f"The column {column} holds text and is not read; for a pair, add "
                        f"{override(table, name, column)}, and to join the two, {both}"
                    )
            if wanted.answer == "labels" and self.columns.get(name) is None and name in found:
                flags: list[Column] = [column for column in table.columns if chooser.profiles[column].is_flags]
                if len(flags) > 2 and found[name] in flags and chooser.reads(name, flags):
                    hint = override(table, name, list(map(str, flags)))
                    yield f"Only {found[name]} is read; for a label in each column, add {hint}"


def _id(cell: Any) -> str | int | None:
    """As it was given. pandas makes floats of a column of whole numbers that has a gap."""
    if isinstance(cell, str | int):
        return None if cell == "" else cell
    if isinstance(cell, float):
        return None if cell - cell != 0 else int(cell) if cell.is_integer() else str(cell)
    return None if cell is None or isinstance(cell, list | tuple | dict) else str(cell)
