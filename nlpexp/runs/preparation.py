"""From a config to checked parts and encoded data. No weights are loaded here."""

import hashlib
import inspect
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

import nlpexp
from nlpexp.data import splits
from nlpexp.data.cache import Examples, cached, default_cache_dir
from nlpexp.data.findings import Findings
from nlpexp.data.rows import ID, Column, Record, Table, choose_columns, select
from nlpexp.data.sources import SIDE_FILES, SPLITS, Source
from nlpexp.data.spool import Spool, keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.models.adapters import Adapter
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs import nodes
from nlpexp.runs.config import Config, digest
from nlpexp.runs.export.request import Export
from nlpexp.runs.extra_metrics import ExtraMetrics
from nlpexp.runs.parent import adopt_parent
from nlpexp.tasks.base import Task
from nlpexp.training.settings import TrainerSettings

log = logging.getLogger(__name__)


@dataclass
class Split:
    records: Sequence[Record]
    findings: Findings
    examples: Examples = field(init=False)
    digest: str = field(init=False)

    @property
    def size(self) -> int:
        return sum(not record.context for record in self.records)


@dataclass
class Prepared:
    task: Task
    pretrained: Pretrained
    adapter: Adapter
    source: Source
    settings: TrainerSettings
    splits: dict[str, Split]
    metric: str
    extra_metrics: ExtraMetrics
    export: Export

    def report(self) -> dict[str, Any]:
        return self.task.describe() | {"splits": {name: _describe(split) for name, split in self.splits.items()}}

    def log_findings(self) -> None:
        log.info("Data: %s", ", ".join(f"{split.size:,} {name}" for name, split in self.splits.items()))
        for name, split in self.splits.items():
            for finding in split.findings.entries():
                log.warning("%s: %s", name, finding)


def prepare(config: Config) -> Prepared:
    nodes.validate(config)
    names = ("task", "model", "adapter", "dataset", "trainer")
    task, pretrained, adapter, source, settings = (nodes.build(config, name) for name in names)
    known = [wanted.name for wanted in (*task.fields, *task.side_fields, ID)]
    for key in SIDE_FILES:
        if getattr(source, key) and key not in task.side_files:
            raise ConfigError(f"task={task.name} has no use for dataset.{key}. Drop it.")
    for name in source.columns.keys() - set(known):
        raise ConfigError(f"dataset.columns.{name}: task={task.name} has no such field. {suggest(name, known)}")

    folder = task.cache_dir = Path(config["cache_dir"] or default_cache_dir())
    adopt_parent(pretrained)
    data = _read_splits(task, source, config["seed"])
    task.bind(pretrained, adapter.extra_tokens)
    task.fit(data["train"].records, data["train"].findings)
    train = data["train"]
    train.records = keep(train.records, lambda record: task.can_train_on(record, train.findings))
    if not train.records:
        raise DataError(f"No training row can be used. {train.findings.entries()[-1]}")
    for split in data.values():
        task.inspect(split.records, split.findings)
    if not any(record.labelled for record in data["dev"].records):
        raise DataError("dataset.dev has no labelled rows to select on. Set dataset.dev=null to draw dev from train.")
    extra_metrics = ExtraMetrics(config["metrics"])
    if extra_metrics.modules:
        task.metric_inputs([], [])  # a task that takes none says so now, not after training
    export = nodes.build(config, "export")
    export.check(task, adapter)
    metric = settings.metric or next(iter(task.metrics()))
    if metric not in task.metrics():
        raise ConfigError(f"trainer.metric={metric} is not a score of this task. {suggest(metric, task.metrics())}")

    head, head_settings = task.backbone_kind()
    skeleton = task.make_backbone(pretrained.skeleton(head, **head_settings), set())
    adapter.check(skeleton)
    if settings.gradient_checkpointing:
        skeleton.checkpoint_layers()

    recipe = [asdict(task), task.state(), task.limit, task.processor_digest(), _code_digest(task)]
    recipe += [pretrained.parent.knowledge.graph.digest] if pretrained.parent and pretrained.parent.knowledge else []
    for split in data.values():
        split.digest = _stream_digest(map(repr, split.records))
        key = digest([recipe, split.digest, _stream_digest(record.place for record in split.records)])
        split.examples = cached(folder, key[:32], lambda found, s=split: task.encode(s.records, found), split.findings)  # type: ignore[misc]
    return Prepared(task, pretrained, adapter, source, settings, data, metric, extra_metrics, export)


def read_records(
    task: Task, tables: Iterable[Table], columns: Mapping[str, Column | None], findings: Findings, *, strict: bool
) -> Iterator[Record]:
    """A record without an id of its own gets its position, from 0."""
    position = 0
    for table in tables:
        found = choose_columns(table, (*task.fields, ID), columns, strict=strict)
        for row in table.rows:
            row = select(row, found)
            id = row.values.get("id")
            record = task.read(row, id if isinstance(id, str | int) and id != "" else position, findings)
            position += 1
            if record is not None:
                yield record


def _read_splits(task: Task, source: Source, seed: int) -> dict[str, Split]:
    found: dict[str, Any] = {}
    notes, sources = {name: Findings() for name in SPLITS}, {}
    for name in SPLITS:
        if tables := source.tables(name, task.fields):
            read = read_records(task, tables, source.columns, notes[name], strict=name != "test")
            found[name] = Spool.of(read, task.cache_dir) if task.streams else list(read)
            sources[name] = tables[0].source
    if found["train"]:
        task.arrange(found, notes, source)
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
            train.records, share=source.dev_share, seed=source.dev_seed, stratum=task.stratum
        )
        data["dev"] = Split(dev, Findings())
        data["dev"].findings.add(
            "held_out", dev[0].place, "There is no dev file, so these rows were moved from train", len(dev)
        )
    if source.shots:
        drawn = splits.few_shot(train.records, shots=source.shots, seed=seed, labels_in=task.labels_in)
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


def _describe(split: Split) -> dict[str, Any]:
    lengths = split.examples.lengths
    return {
        "examples": split.size,
        "encoded_examples": len(lengths),
        "tokens": int(lengths.sum()),
        "lengths": {
            name: int(np.percentile(lengths, q)) for name, q in (("min", 0), ("median", 50), ("p95", 95), ("max", 100))
        },
        "findings": split.findings.to_json(),
    }


def _stream_digest(texts: Iterable[str]) -> str:
    total = hashlib.sha256()
    for text in texts:
        total.update(text.encode(errors="backslashreplace") + b"\n")
    return total.hexdigest()


def _code_digest(task: Task) -> str:
    """Editing a task's code must not leave its old examples in use."""
    file = Path(inspect.getfile(type(task)))
    files = sorted(file.parent.glob("*.py")) if type(task).__module__.startswith("nlpexp.") else [file]
    return _stream_digest([nlpexp.__version__, *(path.read_text(encoding="utf-8") for path in files)])
