"""From an experiment to checked parts and encoded data. No weights are loaded here."""

import difflib
import hashlib
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import yaml

from nlpexp.data.cache import Example, cached
from nlpexp.data.code import code_digest
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Choice, Record
from nlpexp.data.spool import keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.models.guest import as_guest
from nlpexp.models.pretrained import Pretrained
from nlpexp.runs.checks import check_groups, check_labels, check_repeats, count_labels
from nlpexp.runs.config import CONF, Config, digest
from nlpexp.runs.continuing import Earlier
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.idle import idle_settings
from nlpexp.runs.parent import adopt_parent
from nlpexp.runs.reading import OnRead, Reader, Split, read_splits
from nlpexp.runs.spec import RunSpec
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import (
    Checking,
    Coupled,
    Learning,
    Measurable,
    OwnBackbone,
    OwnProcessor,
    Pooled,
    Weighted,
)
from nlpexp.training.sizing import Sizing, fit_to_data

log = logging.getLogger(__name__)

NOTABLE_UNKNOWN_RATE = 0.005


@dataclass(kw_only=True)
class Prepared(Experiment):
    splits: dict[str, Split]
    metric: str
    columns: dict[str, str]
    """The column of each field in the first training file."""
    reader: Reader
    sizing: Sizing
    earlier: Earlier | None

    def columns_to_remember(self) -> dict[str, Choice]:
        """The user's choices, and the names that were found. A position that was found would mislead on other files."""
        found: dict[str, Any] = {name: column for name, column in self.columns.items() if not column.isdecimal()}
        return found | {name: column for name, column in self.source.columns.items() if column is not None}

    def reading_to_remember(self) -> dict[str, str]:
        return {"format": self.reader.formats[0], "overlaps": self.source.overlaps}

    def report(self) -> dict[str, Any]:
        return (
            Checking.of(self.task).describe()
            | {"columns": self.columns, "max_length": self.task.limit, "idle_settings": idle_settings(self)}
            | {"formats": list(filter(None, self.reader.formats)), "derived": self.sizing.derived}
            | {"splits": {name: _describe(split) for name, split in self.splits.items()}}
        )

    def log_findings(self) -> None:
        log.info("Data: %s", ", ".join(f"{split.size:,} {name}" for name, split in self.splits.items()))
        read_as = f" (read as {', '.join(formats)})" if any(formats := self.reader.formats) else ""
        log.info("Columns: %s%s", ", ".join(f"{name}={column}" for name, column in self.columns.items()), read_as)
        for sentence in Checking.of(self.task).remarks():
            log.info("%s", sentence)
        if self.sizing.derived:
            log.info("Derived from the data: %s", self.sizing.sentence())
        for sentence in filter(None, [self.sizing.warning, *idle_settings(self)]):
            log.warning("%s", sentence)
        for name, split in self.splits.items():
            for finding in split.findings.entries():
                if finding.kind != "unknown_tokens" or _unknown_rate(split) >= NOTABLE_UNKNOWN_RATE:
                    log.warning("%s: %s", name, finding)


@as_guest()
def prepare(run: RunSpec | Config, on_read: OnRead | None = None) -> Prepared:
    experiment = Experiment.of(run)
    task, pretrained, adapter = experiment.task, experiment.pretrained, experiment.adapter
    task.cache_dir = experiment.source.cache_dir = experiment.cache_dir
    adopt_parent(pretrained)
    earlier = Earlier.open(experiment.init_from, task, adapter) if experiment.init_from else None
    source = experiment.source
    reader = Reader.of(task, source)
    data = read_splits(reader, source, experiment.seed, experiment.cache_dir, on_read)
    _require_model(pretrained)
    task.bind(pretrained, adapter.extra_tokens)
    Learning.of(task).fit(data["train"].records, data["train"].findings)
    if earlier:
        earlier.require_fit(task)
    _check_data(task, data)
    if more := Learning.of(task).more_records(data["train"].records, data["train"].findings):
        data["train"].records = [*data["train"].records, *more]
    metric = _check_settings(experiment)

    recipe = [asdict(task), Learning.of(task).state(), task.limit, OwnProcessor.of(task).processor_digest()]
    recipe += [
        code_digest(type(task)),
        pretrained.parent and pretrained.parent.extension and pretrained.parent.extension.digest,
    ]
    for name, split in data.items():
        split.digest = _stream_digest(map(repr, split.records))
        records = Learning.of(task).regrouped(split.records) if name == "train" else split.records
        places = _stream_digest(record.place for record in records)
        key = digest([recipe, split.digest, places, records is split.records])  # dev may be train's file
        split.examples = cached(experiment.cache_dir, key[:32], partial(_encode, task, records), split.findings)
    usual = experiment.settings
    if usual.derives_length and (longer := Weighted.of(task).length_factor(data["train"].size)) != 1:
        usual = replace(usual, epochs=round(usual.epochs * longer))
    sizing = fit_to_data(
        usual,
        experiment.schedule,
        data["train"].examples,
        data["dev"].examples if "dev" in data else None,
        coupled=Coupled.of(task).coupled,
        pooled=isinstance(task, Pooled),
    )
    if "lr" in experiment.settings.derive and (factor := Weighted.of(task).rate_factor()) != 1:
        sizing.derived["rate"] = experiment.optimizer.lr = float(f"{experiment.optimizer.lr * factor:.6g}")
    experiment.schedule.plan(experiment.optimizer.lr, sizing.settings.updates(len(data["train"].examples)))
    columns = next(iter(reader.chosen.values()))
    return Prepared(
        **vars(experiment), splits=data, metric=metric, columns=columns, reader=reader, sizing=sizing, earlier=earlier
    )


check = prepare  # its name in release 1


def _check_data(task: Task, data: dict[str, Split]) -> None:
    train, checking = data["train"], Checking.of(task)
    train.records = keep(train.records, lambda record: checking.can_train_on(record, train.findings))
    if not train.records:
        raise DataError(f"No training row can be used. {train.findings.entries()[-1]}")
    for split in data.values():
        checking.inspect(split.records, split.findings)
        split.labels = count_labels(task, split.records)
    check_labels(*({name: getattr(split, key) for name, split in data.items()} for key in ("labels", "findings")))
    check_repeats(task, noted := {name: (split.records, split.findings) for name, split in data.items()})
    check_groups(noted)
    if "dev" in data and not any(record.labelled for record in data["dev"].records):
        raise DataError("dataset.dev has no labelled rows to select on. Set dataset.dev=null to draw dev from train.")


def _check_settings(experiment: Experiment) -> str:
    """What would otherwise fail after the weights have loaded, or after training. Returns the score that selects."""
    task, settings = experiment.task, experiment.settings
    if experiment.extra_metrics.modules:
        Measurable.of(task).metric_inputs([], [])
    experiment.export.check(task, experiment.adapter)
    if experiment.export.format:
        experiment.export.require_room(experiment.spec.folder)
    metric = settings.metric or next(iter(task.metrics()))
    if metric not in task.metrics():
        raise ConfigError(f"trainer.metric={metric} is not a score of this task. {suggest(metric, task.metrics())}")
    head, head_settings = task.backbone_kind()
    skeleton = OwnBackbone.of(task).make_backbone(experiment.pretrained.skeleton(head, **head_settings), set())
    experiment.adapter.check(skeleton)
    if settings.gradient_checkpointing:
        skeleton.checkpoint_layers()
    return metric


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
    unknown = cache(lambda: task.pretrained.tokenizer.unk_token_id)  # slow to ask, and speech has no tokenizer
    for example in task.encode(records, findings):
        if "ids" in example and (count := np.count_nonzero(example["ids"] == unknown())):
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
