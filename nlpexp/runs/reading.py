"""From a source's tables to each split's records."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from nlpexp.data import splits
from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.sources import SPLITS, Source
from nlpexp.data.splitting import by_position
from nlpexp.data.splitting.by_content import Groups, apart
from nlpexp.data.spool import Spool, keep
from nlpexp.errors import ConfigError, DataError
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.planning import CROSS_FIT, Spare, plan_dev
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Guessing, Pooled
from nlpexp.tasks.reader import Reader

Parts = tuple[Sequence[Record], Sequence[Record]]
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
    unanswered: Sequence[Record] = ()
    """Its rows without an answer, for a task that may learn from them."""
    examples: Examples = field(init=False)
    digest: str = field(init=False)
    labels: Mapping[Hashable, tuple[int, str]] = field(init=False)

    @property
    def size(self) -> int:
        return sum(not record.context for record in self.records)


@dataclass
class Folds:
    """Train's division for cross-fitting."""

    numbers: np.ndarray
    """Each training record's fold, or `NEVER_HELD`."""
    scored: int
    """The first so many are held out in turn."""
    digest: str
    """Of their records."""

    @property
    def is_scored(self) -> np.ndarray:
        return (self.numbers >= 0) & (self.numbers < self.scored)


def read_splits(
    experiment: Experiment, reader: Reader, trained: np.ndarray | None, on_read: OnRead | None = None
) -> dict[str, Split]:
    """`trained` has the fingerprints of the rows that trained `init_from` or the teacher."""
    task, source, seed, cache_dir = reader.task, experiment.source, experiment.seed, experiment.cache_dir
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
    unanswered: Sequence[Record] = ()
    if isinstance(task, Guessing):
        unanswered = keep(found.setdefault("train", []), lambda record: not record.labelled)
        if len(unanswered) == len(found["train"]) and (unanswered or source.unlabelled):
            return _without_answers(task, found, notes, sources, source)
    if found["train"]:
        # Groups and folds come first, since side files may tie records together.
        if "dev" not in found and (source.folds or source.group_by is not None):
            _draw_dev(experiment, found, notes, trained)
        task.arrange(found, notes, source)
    _keep_answered(task, found, notes, sources)
    if "dev" not in found and source.group_by is None and not source.folds:
        _draw_dev(experiment, found, notes, trained)

    data = {name: Split(found[name], notes[name]) for name in SPLITS if name in found}
    train = data["train"]
    train.undrawn, train.unanswered = train.records, unanswered
    for cause, kept in _draws(task, train.records, source, seed):
        _narrow(train, kept, cause)
    return data


def _keep_answered(
    task: Task, found: dict[str, Any], notes: Mapping[str, Findings], sources: Mapping[str, str]
) -> None:
    for name, records in found.items():
        for record in () if name == "train" and isinstance(task, Guessing) else records:  # the plan decides on those
            if not record.labelled and not record.context:
                fate = "get a prediction and no score" if name == "test" else "are skipped"
                notes[name].add("unlabelled", record.place, f"Rows without a label {fate}")
        found[name] = records if name == "test" else keep(records, lambda record: record.labelled or record.context)
        if not found[name]:
            kind = "" if name == "test" else "labelled "
            raise DataError(f"dataset.{name}: {sources.get(name, 'the share drawn from train')} has no {kind}rows.")


def _without_answers(
    task: Any, found: dict[str, Any], notes: Mapping[str, Findings], sources: Mapping[str, str], source: Source
) -> dict[str, Split]:
    """Train has nothing to hold out or to draw from. It stays empty until the pool fills it."""
    unanswered = found.pop("train")
    for key in (key for key in ("folds", "shots", "limit") if getattr(source, key)):
        raise ConfigError(f"dataset.{key} draws labelled rows, and train has none. Drop it.")
    _keep_answered(task, found, notes, sources)
    others = {name: Split(found[name], notes[name]) for name in SPLITS if name in found}
    return {"train": Split([], notes["train"], unanswered=unanswered)} | others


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


def _draw_dev(
    experiment: Experiment, found: dict[str, Any], notes: Mapping[str, Findings], trained: np.ndarray | None
) -> None:
    task, source, records = experiment.task, experiment.source, found["train"]
    groups = None
    if source.draw_by == "content" and (source.dev_share or source.folds):
        groups = Groups.of(records, task.input_text, task.stratum, trained)
    if "dataset.dev_share" not in task.decided:
        task.decided = task.decided.extended(plan_dev(source, _spare(experiment, len(records), groups)))
    if share := task.decided.get("dataset.dev_share"):
        parts = _by_content(records, groups, source, share) if groups else _by_position(task, records, source, share)
        found["train"], found["dev"] = parts
        cause = f"They are fold {source.fold or 0} of dataset.folds={source.folds}"
        message = f"{cause if source.folds else 'There is no dev file'}, so these rows were moved from train"
        notes["dev"].add("held_out", parts[1][0].place, message, len(parts[1]))
    elif source.dev_share and CROSS_FIT not in task.decided:
        cause = "train is too small to spare one"
        if groups and groups.new < len(groups.keys):
            cause = "too few of its rows are new to init_from or the teacher, and were not suggested for being hard"
        message = f"There is no dev file, and {cause}, so there is no estimate, and the last weights are kept"
        notes["train"].add("no_dev", records[0].place, message, len(records))


def _spare(experiment: Experiment, rows: int, groups: Groups | None) -> Spare:
    source, settings = experiment.source, experiment.settings
    if groups is None:
        return Spare(rows=rows, distinct_rows=rows)
    new_share = float(len(groups.keys) > 1)
    if not groups.is_new.all():
        usual = replace(groups, is_new=np.ones_like(groups.is_new))
        held, usually_held = (some.hold_out(source.dev_share, source.dev_seed).sum() for some in (groups, usual))
        new_share = min(1.0, held / max(1, usually_held))
    selects = ("trainer.select" in experiment.spec.chosen or experiment.task.selects_by) and settings.select == "best"
    repeats_a_stratum = len(np.unique(groups.strata)) < len(groups.strata)  # or no fold could learn its rows' classes
    return Spare(
        rows=rows,
        distinct_rows=groups.distinct_rows,
        new_share=new_share,
        can_cross_fit=groups.new > 1 and repeats_a_stratum and not isinstance(experiment.task, Pooled),
        needs_dev=bool(selects or settings.patience or settings.eval_every or source.limit or source.shots),
    )


def _by_content(records: Sequence[Record], groups: Groups, source: Source, share: float) -> Parts:
    if not source.folds:
        return apart(records, groups.hold_out(share, source.dev_seed))
    if groups.new < source.folds:
        kind = "groups" if source.group_by is not None else "distinct rows"
        advice = ". Lower it." if groups.is_new.all() else " that did not train init_from or the teacher."
        if any(record.is_picked for record in records):
            advice = " that were not suggested for being hard. Lower it, or add dataset.hold_out_unsure=true."
        raise DataError(f"dataset.folds={source.folds}, and train has only {groups.new} {kind}{advice}")
    return apart(records, groups.folds(source.folds, source.dev_seed) == (source.fold or 0))


def _by_position(task: Task, records: Sequence[Record], source: Source, share: float) -> Parts:
    seed, stratum = source.dev_seed, task.stratum
    if source.folds:
        return by_position.fold(records, number=source.fold or 0, folds=source.folds, seed=seed, stratum=stratum)
    if source.group_by is not None:
        return by_position.hold_out_groups(records, share=share, seed=seed)
    return by_position.hold_out(records, share=share, seed=seed, stratum=stratum)


def _narrow(split: Split, kept: Sequence[Record], cause: str) -> None:
    if not kept:
        raise DataError(f"{cause} leaves no training row, since none has a label. Drop it.")
    split.is_sample = True
    if left_out := len(split.records) - len(kept):
        first = next(record for record, drawn in zip_longest(split.records, kept) if record != drawn)
        split.findings.add("limited", first.place, f"{cause} leaves rows out", left_out)
        split.records = kept
