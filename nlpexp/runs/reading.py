"""From a source's tables to each split's records."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from nlpexp.data import splits
from nlpexp.data.cache import Examples
from nlpexp.data.columns import choose_columns, unread_texts
from nlpexp.data.findings import Findings
from nlpexp.data.rows import ID, Column, Record, Table
from nlpexp.data.sources import SPLITS, Source
from nlpexp.data.spool import Spool, keep
from nlpexp.errors import DataError
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Labelled, SideFiles, Streamed


@dataclass
class Split:
    records: Sequence[Record]
    findings: Findings
    examples: Examples = field(init=False)
    digest: str = field(init=False)
    labels: Mapping[Hashable, tuple[int, str]] = field(init=False)

    @property
    def size(self) -> int:
        return sum(not record.context for record in self.records)


@dataclass
class Reader:
    task: Task
    columns: Mapping[str, Column | None]
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        self.chosen: dict[tuple[str, ...], dict[str, str]] = {}
        """For each list of columns that was met, the column of each field."""

    def read(self, tables: Iterable[Table], findings: Findings, *, strict: bool) -> Iterator[Record]:
        """A record without an id of its own gets its position, from 0."""
        position = 0
        for table in tables:
            found, start = self._choose(table, findings, strict), position
            errors: list[DataError] = []
            for row in table.rows:
                position += 1
                try:
                    row = row.select(found)
                    id = row.values.get("id")
                    record = self.task.read(
                        row, id if isinstance(id, str | int) and id != "" else position - 1, findings
                    )
                except DataError as error:
                    if not self.skip_bad_rows:
                        raise
                    errors.append(errors[0] if errors else error)
                    findings.add("bad_rows", row.place(), f"Bad rows are skipped, such as {errors[0]}")
                    continue
                if record is not None:
                    yield record
            for line in table.blank_lines or ():
                findings.add("blank_lines", f"{table.source}:{line}", "Blank lines are skipped, and get no row")
            if 2 * len(errors) > position - start:
                raise DataError(f"Most rows of {table.source} are bad, which is too many to skip. {errors[0]}")

    def _choose(self, table: Table, findings: Findings, strict: bool) -> dict[str, str]:
        for remark in table.remarks:
            findings.add("layout", table.source, remark)
        if not table.columns and not table.sample():  # it is empty, or all its rows are bad
            return {}
        key, fields = tuple(table.columns), (*self.task.fields, ID)
        before = None if table.defaults else self.chosen.get(key)
        found = choose_columns(table, fields, self.columns, strict=strict, before=before)
        for second in (own.name for own in fields if own.content == "second_text" and own.name not in found):
            for column in unread_texts(table, found) if strict and key not in self.chosen else ():
                message = (
                    f"The column {column} holds text and is not read; for a pair, add dataset.columns.{second}={column}"
                )
                findings.add("unread_columns", table.source, message)
        self.chosen.setdefault(key, found)
        return found


def read_splits(reader: Reader, source: Source, seed: int, cache_dir: Path) -> dict[str, Split]:
    task = reader.task
    found: dict[str, Any] = {}
    notes, sources = {name: Findings() for name in SPLITS}, {}
    for name in SPLITS:
        if tables := source.tables(name, task.fields):
            read = reader.read(tables, notes[name], strict=name != "test")
            found[name] = Spool.of(read, cache_dir) if isinstance(task, Streamed) else list(read)
            sources[name] = tables[0].source
    if found["train"]:
        SideFiles.of(task).arrange(found, notes, source)
    data = {}
    for name, records in found.items():
        for record in records:
            if not record.labelled and not record.context:
                fate = "get a prediction and no score" if name == "test" else "are skipped"
                notes[name].add("unlabelled", record.place, f"Rows without a label {fate}")
        records = records if name == "test" else keep(records, lambda record: record.labelled or record.context)
        if not records:
            raise DataError(f"dataset.{name}: {sources[name]} has no {'' if name == 'test' else 'labelled '}rows.")
        data[name] = Split(records, notes[name])

    train = data["train"]
    if "dev" not in data:
        train.records, dev = splits.hold_out(
            train.records, share=source.dev_share, seed=source.dev_seed, stratum=Labelled.of(task).stratum
        )
        data["dev"] = Split(dev, Findings())
        data["dev"].findings.add(
            "held_out", dev[0].place, "There is no dev file, so these rows were moved from train", len(dev)
        )
    if source.shots:
        drawn = splits.few_shot(train.records, shots=source.shots, seed=seed, labels_in=Labelled.of(task).labels_in)
        _narrow(train, drawn, f"dataset.shots={source.shots}")
    if source.limit:
        _narrow(train, splits.sample(train.records, size=source.limit, seed=seed), f"dataset.limit={source.limit}")
    return {name: data[name] for name in SPLITS if name in data}


def _narrow(split: Split, kept: Sequence[Record], cause: str) -> None:
    if not kept:
        raise DataError(f"{cause} leaves no training row, since none has a label. Drop it.")
    if left_out := len(split.records) - len(kept):
        first = next(record for record, own in zip_longest(split.records, kept) if record != own)
        split.findings.add("limited", first.place, f"{cause} leaves rows out", left_out)
        split.records = kept
