"""From a config to checked parts and encoded data. No weights are loaded here."""

import difflib
import hashlib
import inspect
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

import nlpexp
from nlpexp.data.cache import Example, cached, default_cache_dir
from nlpexp.data.findings import Findings
from nlpexp.data.rows import ID, Column, Record
from nlpexp.data.sources import SIDE_FILES, Source
from nlpexp.data.spool import keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.models.adapters import Adapter
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs import nodes
from nlpexp.runs.checks import check_labels, check_repeats, count_labels
from nlpexp.runs.config import CONF, Config, digest
from nlpexp.runs.export.request import Export
from nlpexp.runs.extra_metrics import ExtraMetrics
from nlpexp.runs.parent import adopt_parent
from nlpexp.runs.reading import Reader, Split, read_splits
from nlpexp.tasks.base import Task
from nlpexp.training.settings import TrainerSettings

log = logging.getLogger(__name__)

NOTABLE_UNKNOWN_RATE = 0.005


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
    columns: dict[str, str]
    """The column of each field in the first training file."""

    def columns_to_remember(self) -> dict[str, Column | None]:
        """The user's choices, and the names that were found. A position that was found would mislead on other files."""
        found: dict[str, Any] = {name: column for name, column in self.columns.items() if not column.isdecimal()}
        return found | {name: column for name, column in self.source.columns.items() if column is not None}

    def report(self) -> dict[str, Any]:
        return (
            self.task.describe()
            | {"columns": self.columns, "max_length": self.task.limit}
            | {"splits": {name: _describe(split) for name, split in self.splits.items()}}
        )

    def log_findings(self) -> None:
        log.info("Data: %s", ", ".join(f"{split.size:,} {name}" for name, split in self.splits.items()))
        log.info("Columns: %s", ", ".join(f"{name}={column}" for name, column in self.columns.items()))
        for name, split in self.splits.items():
            for finding in split.findings.entries():
                if finding.kind != "unknown_tokens" or _unknown_rate(split) >= NOTABLE_UNKNOWN_RATE:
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
    reader = Reader(task, source.columns, source.skip_bad_rows)
    data = read_splits(reader, source, config["seed"])
    _require_model(pretrained)
    task.bind(pretrained, adapter.extra_tokens)
    task.fit(data["train"].records, data["train"].findings)
    train = data["train"]
    train.records = keep(train.records, lambda record: task.can_train_on(record, train.findings))
    if not train.records:
        raise DataError(f"No training row can be used. {train.findings.entries()[-1]}")
    for split in data.values():
        task.inspect(split.records, split.findings)
        split.labels = count_labels(task, split.records)
    check_labels(*({name: getattr(split, key) for name, split in data.items()} for key in ("labels", "findings")))
    check_repeats(task, {name: (split.records, split.findings) for name, split in data.items()})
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
        split.examples = cached(folder, key[:32], partial(_encode, task, split.records), split.findings)
    columns = next(iter(reader.chosen.values()))
    return Prepared(task, pretrained, adapter, source, settings, data, metric, extra_metrics, export, columns)


def check(config: Config) -> Prepared:
    """`prepare`, and the nodes that only training would build."""
    prepared = prepare(config)
    for name in ("launcher", "optimizer", "scheduler", "logger"):
        nodes.build(config, name)
    return prepared


def _require_model(pretrained: Pretrained) -> None:
    try:
        pretrained.config  # noqa: B018
    except ConfigError as error:
        names = [yaml.safe_load(file.read_text()).get("name") for file in (CONF / "model").glob("*.yaml")]
        known = {short: name for name in names for short in (name, name.rpartition("/")[2])}
        near = difflib.get_close_matches(pretrained.name, known, 1, 0.8)
        if not near or known[near[0]] == pretrained.name:
            raise
        raise ConfigError(f"{error} Did you mean model.name={known[near[0]]}?") from error


def _encode(task: Task, records: Sequence[Record], findings: Findings) -> Iterator[Example]:
    message = "Some text is unknown to the tokenizer; if that is much, choose a model for this language and letter case"
    for example in task.encode(records, findings):
        if "ids" in example and (count := np.count_nonzero(example["ids"] == task.pretrained.tokenizer.unk_token_id)):
            findings.add("unknown_tokens", records[example["record"]].place, message, int(count))
        yield example


def _unknown_rate(split: Split) -> float:
    return split.findings.count("unknown_tokens") / max(1, int(split.examples.lengths.sum()))


def _describe(split: Split) -> dict[str, Any]:
    lengths = split.examples.lengths
    return {
        "examples": split.size,
        "encoded_examples": len(lengths),
        "tokens": int(lengths.sum()),
        "lengths": {
            name: int(np.percentile(lengths, q)) for name, q in (("min", 0), ("median", 50), ("p95", 95), ("max", 100))
        },
        "unknown_token_rate": _unknown_rate(split),
        "label_counts": {str(label): count for label, (count, _) in split.labels.items()},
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
