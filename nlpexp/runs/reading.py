"""From a source's tables to each split's records."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from nlpexp.data import splits
from nlpexp.data.cache import Examples
from nlpexp.data.columns import choose_columns, find_column, several_columns, unread_flags, unread_texts
from nlpexp.data.findings import Findings
from nlpexp.data.rows import ID, Choice, Column, Record, Table
from nlpexp.data.sources import SPLITS, Source
from nlpexp.data.spans import SpanRules
from nlpexp.data.spool import Spool, keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Interpreting, Labelled, SideFiles, Streamed

GROUP = "dataset.group_by"

OnRead = Callable[[str, Sequence[Record]], None]
"""Gets each split's name and records, before any is drawn or moved."""


@dataclass
class Split:
    records: Sequence[Record]
    findings: Findings
    is_sample: bool = False
    """`dataset.shots` or `.limit` has drawn it."""
    examples: Examples = field(init=False)
    digest: str = field(init=False)
    labels: Mapping[Hashable, tuple[int, str]] = field(init=False)

    @property
    def size(self) -> int:
        return sum(not record.context for record in self.records)


@dataclass
class Reader:
    task: Task
    columns: Mapping[str, Choice]
    skip_bad_rows: bool = False
    group_by: Column | None = None
    spans: SpanRules = field(default_factory=SpanRules)
    numbered: bool = True

    @classmethod
    def of(cls, task: Task, source: Source) -> "Reader":
        return cls(
            task, source.columns, source.skip_bad_rows, source.group_by, SpanRules(source.overlaps, source.offsets)
        )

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
            found, start = self._choose(table, findings, strict, group_column), position
            errors: list[DataError] = []
            taken = found | ({GROUP: group_column} if group_column else {})
            selected = (row if row.problem else row.select(taken) for row in table.rows)
            for row in Interpreting.of(self.task).tidy(selected, self.spans, findings):
                position += 1
                try:
                    row.require_sound()
                    group, id = row.values.pop(GROUP, None), row.values.get("id")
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
        self.formats += [table.format] * (table.format not in self.formats)
        if not table.columns and not table.sample():  # it is empty, or all its rows are bad
            return {}
        key, fields = tuple(table.columns), (*self.task.fields, ID)
        before = None if table.defaults or table.rivals else self.chosen.get(key)
        found = choose_columns(table, fields, self.columns, strict=strict, before=before, unguessed=group_column)
        for second in (own.name for own in fields if own.content == "second_text" and own.name not in found):
            for column in unread_texts(table, found) if strict and key not in self.chosen else ():
                message = (
                    f"The column {column} holds text and is not read; for a pair, add dataset.columns.{second}={column}"
                )
                findings.add("unread_columns", table.source, message)
        for answer in (own.name for own in fields if own.answer == "labels" and self.columns.get(own.name) is None):
            if strict and key not in self.chosen and (flags := unread_flags(table, found, answer)):
                message = (
                    f"Only {found[answer]} is read; for a label in each column, add {several_columns(answer, flags)}"
                )
                findings.add("unread_columns", table.source, message)
        self.chosen.setdefault(key, found)
        return found


def read_splits(
    reader: Reader, source: Source, seed: int, cache_dir: Path, on_read: OnRead | None = None
) -> dict[str, Split]:
    task = reader.task
    if source.fold is not None and source.fold >= (source.folds or 0):
        raise ConfigError(f"dataset.fold={source.fold} counts from 0, and needs dataset.folds above it. Set that.")
    found: dict[str, Any] = {}
    notes, sources = {name: Findings() for name in SPLITS}, {}
    for name in ("train", "test") if source.folds else SPLITS:
        if tables := source.tables(name, task.fields):
            read = reader.read(tables, notes[name], strict=name != "test", needs_groups=name == "train")
            found[name] = Spool.of(read, cache_dir) if isinstance(task, Streamed) else list(read)
            sources[name] = tables[0].source
            if name == "train":
                Interpreting.of(task).survey(found[name], notes[name])
            if on_read:
                on_read(name, found[name])
    if found["train"]:
        # Groups and folds come first, since side files may tie records together.
        if "dev" not in found and (source.folds or source.group_by is not None):
            _draw_dev(task, found, notes, source)
        SideFiles.of(task).arrange(found, notes, source)
    for name, records in found.items():
        for record in records:
            if not record.labelled and not record.context:
                fate = "get a prediction and no score" if name == "test" else "are skipped"
                notes[name].add("unlabelled", record.place, f"Rows without a label {fate}")
        found[name] = records if name == "test" else keep(records, lambda record: record.labelled or record.context)
        if not found[name]:
            kind = "" if name == "test" else "labelled "
            raise DataError(f"dataset.{name}: {sources.get(name, 'the share drawn from train')} has no {kind}rows.")
    if "dev" not in found and source.group_by is None:
        _draw_dev(task, found, notes, source)

    data = {name: Split(found[name], notes[name]) for name in SPLITS if name in found}
    train = data["train"]
    if source.shots:
        drawn = splits.few_shot(train.records, shots=source.shots, seed=seed, labels_in=Labelled.of(task).labels_in)
        _narrow(train, drawn, f"dataset.shots={source.shots}")
    if source.limit:
        _narrow(train, splits.sample(train.records, size=source.limit, seed=seed), f"dataset.limit={source.limit}")
    return data


def _draw_dev(task: Task, found: dict[str, Any], notes: Mapping[str, Findings], source: Source) -> None:
    records, seed, stratum = found["train"], source.dev_seed, Labelled.of(task).stratum
    cause = "There is no dev file"
    if source.folds:
        cause = f"They are fold {source.fold or 0} of dataset.folds={source.folds}"
        parts = splits.fold(records, number=source.fold or 0, folds=source.folds, seed=seed, stratum=stratum)
    elif round(source.dev_share * len(records)) < (source.least_dev or 0):
        message = (
            "There is no dev file, and train is too small to spare one, so all its rows train and the last weights are "
            "kept; for a score on these rows, add dataset.folds=5"
        )
        notes["train"].add("no_dev", records[0].place, message, len(records))
        return
    elif source.group_by is not None:
        parts = splits.hold_out_groups(records, share=source.dev_share, seed=seed)
    else:
        parts = splits.hold_out(records, share=source.dev_share, seed=seed, stratum=stratum)
    found["train"], found["dev"] = parts
    notes["dev"].add("held_out", parts[1][0].place, f"{cause}, so these rows were moved from train", len(parts[1]))


def _narrow(split: Split, kept: Sequence[Record], cause: str) -> None:
    if not kept:
        raise DataError(f"{cause} leaves no training row, since none has a label. Drop it.")
    split.is_sample = True
    if left_out := len(split.records) - len(kept):
        first = next(record for record, own in zip_longest(split.records, kept) if record != own)
        split.findings.add("limited", first.place, f"{cause} leaves rows out", left_out)
        split.records = kept
