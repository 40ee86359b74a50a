"""From a source's tables to each split's records."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

from nlpexp.data import splits
from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.sources import SPLITS, Source
from nlpexp.data.spool import Spool, keep
from nlpexp.errors import ConfigError, DataError
from nlpexp.runs.planning import plan_dev
from nlpexp.tasks.base import Task
from nlpexp.tasks.reader import Reader

OnRead = Callable[[str, Sequence[Record]], None]
"""Gets each split's name and records, before any is drawn or moved."""


@dataclass
class Split:
    records: Sequence[Record]
    findings: Findings
    is_sample: bool = False
    """`dataset.shots` or `.limit` has drawn it."""
    undrawn: Sequence[Record] = ()
    """Train's records before that."""
    examples: Examples = field(init=False)
    digest: str = field(init=False)
    labels: Mapping[Hashable, tuple[int, str]] = field(init=False)

    @property
    def size(self) -> int:
        return sum(not record.context for record in self.records)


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
            found[name] = Spool.of(read, cache_dir) if task.streams else list(read)
            sources[name] = tables[0].source
            if name == "train":
                task.survey(found[name], notes[name])
            if on_read:
                on_read(name, found[name])
    if found["train"]:
        # Groups and folds come first, since side files may tie records together.
        if "dev" not in found and (source.folds or source.group_by is not None):
            _draw_dev(task, found, notes, source)
        task.arrange(found, notes, source)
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
    train.undrawn = train.records
    for cause, kept in _draws(task, train.records, source, seed):
        _narrow(train, kept, cause)
    return data


def _draws(task: Task, records: Sequence[Record], source: Source, seed: int) -> Iterator[tuple[str, Sequence[Record]]]:
    if source.shots:
        records = splits.few_shot(records, shots=source.shots, seed=seed, labels_in=task.labels_in)
        yield f"dataset.shots={source.shots}", records
    if source.limit:
        yield f"dataset.limit={source.limit}", splits.sample(records, size=source.limit, seed=seed)


def for_all_seeds(task: Task, train: Split, source: Source) -> Sequence[Record]:
    """Train as the seed 0 draws it, for what the seeds of a sweep must decide alike."""
    drawn = [records for _, records in _draws(task, train.undrawn, source, seed=0)]
    return drawn[-1] if drawn else train.undrawn


def _draw_dev(task: Task, found: dict[str, Any], notes: Mapping[str, Findings], source: Source) -> None:
    records, seed, stratum = found["train"], source.dev_seed, task.stratum
    cause = "There is no dev file"
    decision = plan_dev(len(records), share=source.dev_share, least=source.least_dev, folds=source.folds)
    task.decided = task.decided.extended([decision])
    share = task.decided.get(decision.key)
    if source.folds:
        cause = f"They are fold {source.fold or 0} of dataset.folds={source.folds}"
        parts = splits.fold(records, number=source.fold or 0, folds=source.folds, seed=seed, stratum=stratum)
    elif not share:
        message = (
            "There is no dev file, and train is too small to spare one, so all its rows train and the last weights are "
            "kept; for a score on these rows, add dataset.folds=5"
        )
        notes["train"].add("no_dev", records[0].place, message, len(records))
        return
    elif source.group_by is not None:
        parts = splits.hold_out_groups(records, share=share, seed=seed)
    else:
        parts = splits.hold_out(records, share=share, seed=seed, stratum=stratum)
    found["train"], found["dev"] = parts
    notes["dev"].add("held_out", parts[1][0].place, f"{cause}, so these rows were moved from train", len(parts[1]))


def _narrow(split: Split, kept: Sequence[Record], cause: str) -> None:
    if not kept:
        raise DataError(f"{cause} leaves no training row, since none has a label. Drop it.")
    split.is_sample = True
    if left_out := len(split.records) - len(kept):
        first = next(record for record, drawn in zip_longest(split.records, kept) if record != drawn)
        split.findings.add("limited", first.place, f"{cause} leaves rows out", left_out)
        split.records = kept
