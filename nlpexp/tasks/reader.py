"""From tables to a task's records."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

from nlpexp.data.columns import choose_columns, find_column, several_columns, unread_flags, unread_texts
from nlpexp.data.findings import Findings
from nlpexp.data.rows import AS_UNSURE, ID, SUGGESTED, Choice, Column, Record, Table
from nlpexp.data.sources import Source
from nlpexp.data.spans import SpanRules
from nlpexp.errors import DataError, suggest
from nlpexp.tasks.base import Task

GROUP = "dataset.group_by"


@dataclass
class Reader:
    task: Task
    columns: Mapping[str, Choice]
    skip_bad_rows: bool = False
    group_by: Column | None = None
    spans: SpanRules = field(default_factory=SpanRules)
    numbered: bool = True
    marks_picked: bool = False

    @classmethod
    def of(cls, task: Task, source: Source) -> "Reader":
        spans, marks = SpanRules(source.overlaps, source.offsets), not source.hold_out_unsure
        return cls(task, source.columns, source.skip_bad_rows, source.group_by, spans, marks_picked=marks)

    def __post_init__(self) -> None:
        self.chosen: dict[tuple[str, ...], dict[str, str]] = {}
        """For each list of columns that was met, the column of each field."""
        self.formats: list[str] = []

    def read(
        self, tables: Iterable[Table], findings: Findings, *, strict: bool, needs_groups: bool = False
    ) -> Iterator[Record]:
        """A record without an id of its own gets its position, from 0, or else the id ""."""
        position = 0
        for table in tables:
            group_column = self._group_column(table, needed=needs_groups)
            # A file from `suggest` has the fields' own names, whatever the other files call their columns.
            suggested = {SUGGESTED: SUGGESTED} if SUGGESTED in table.columns else {}
            found, start = self._choose(table, findings, strict and not suggested, group_column), position
            errors: list[DataError] = []
            taken = found | suggested | ({GROUP: group_column} if group_column else {})
            selected = (row if row.problem else row.select(taken) for row in table.rows)
            for row in self.task.tidy(selected, self.spans, findings):
                position += 1
                try:
                    row.require_sound()
                    group, id = row.values.pop(GROUP, None), row.values.get("id")
                    is_picked = row.values.pop(SUGGESTED, None) == AS_UNSURE
                    if not isinstance(id, str | int) or id == "":
                        id = position - 1 if self.numbered else ""
                    record = self.task.read(row, id, findings)
                except DataError as error:
                    if not self.skip_bad_rows:
                        raise
                    errors.append(errors[0] if errors else error)
                    findings.add("bad_rows", row.place(), f"Bad rows are skipped, such as {errors[0]}")
                    continue
                if record is not None:
                    record.is_picked = is_picked and self.marks_picked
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

    def _group_column(self, table: Table, *, needed: bool) -> str | None:
        column = None if self.group_by is None else find_column(table, self.group_by)
        if column is None and self.group_by is not None and needed:
            raise DataError(
                f"dataset.group_by: {table.source} has no column {self.group_by!r}. "
                + suggest(str(self.group_by), table.columns)
            )
        return column

    def _choose(self, table: Table, findings: Findings, strict: bool, group_column: str | None) -> dict[str, str]:
        if table.format not in self.formats:
            self.formats.append(table.format)
        if not table.columns and not table.sample():  # it is empty, or all its rows are bad
            return {}
        key, fields = tuple(table.columns), (*self.task.fields, ID)
        before = None if table.defaults or table.rivals else self.chosen.get(key)
        found = choose_columns(table, fields, self.columns, strict=strict, before=before, unguessed=group_column)
        if strict and key not in self.chosen:
            for message in self._unread(table, found):
                findings.add("unread_columns", table.source, message)
        self.chosen.setdefault(key, found)
        return found

    def _unread(self, table: Table, found: dict[str, str]) -> Iterator[str]:
        for wanted in self.task.fields:
            name = wanted.name
            if wanted.content == "second_text" and name not in found:
                for column in unread_texts(table, found):
                    override = f"dataset.columns.{name}={column}"
                    yield f"The column {column} holds text and is not read; for a pair, add {override}"
            if (
                wanted.answer == "labels"
                and self.columns.get(name) is None
                and (flags := unread_flags(table, found, name))
            ):
                yield f"Only {found[name]} is read; for a label in each column, add {several_columns(name, flags)}"
