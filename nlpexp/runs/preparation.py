"""From an experiment to checked parts and encoded data. The run's weights are not loaded here."""

import hashlib
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np

from nlpexp.config.compose import differences, digest
from nlpexp.config.plan import Decision, Plan
from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import StoredRun, has_work
from nlpexp.data.cache import Example, cached
from nlpexp.data.code import code_digest
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Choice, Record
from nlpexp.data.splitting.by_content import NEVER_HELD, Groups, apart
from nlpexp.data.spool import keep
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.inference.corrections import control_to_remember
from nlpexp.models.adapters import Full, None_
from nlpexp.models.process_state import preserving_process_state
from nlpexp.models.profile import ModelProfile
from nlpexp.runs.checks import check_groups, check_labels, check_repeats, count_labels
from nlpexp.runs.continuing import InitRun, rows_that_trained
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.model_choice import OnMain, open_model_for, shape_static_head, trim_vocabulary
from nlpexp.runs.planning import (
    CROSS_FIT,
    FOLD_COUNT,
    FOLDS_SCORED,
    FOLLOW_THE_LENGTH,
    GUESS_BATCH,
    WATCHED,
    Reach,
    Workload,
    plan_folds,
    plan_guesses,
    plan_length,
    plan_selector,
    plan_training,
    planned_settings,
)
from nlpexp.runs.reading import Folds, OnRead, Split, read_splits
from nlpexp.runs.teaching.lessons import LESSONS, Lessons, plan_lessons
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.runs.unlabelled.reading import Pool, require_use
from nlpexp.runs.unused_keys import idle_settings
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Coupled, Guessing, Pooled
from nlpexp.tasks.reader import Reader
from nlpexp.training.settings import TrainerSettings

log = logging.getLogger(__name__)

NOTABLE_UNKNOWN_RATE = 0.005


@dataclass(kw_only=True)
class Prepared(Experiment):
    splits: dict[str, Split]
    metric: str
    """The score that reports compare."""
    columns: dict[str, str]
    """The column of each field in the first training file."""
    reader: Reader
    plan: Plan
    planned: TrainerSettings
    """`settings`, with what the plan has decided."""
    earlier: InitRun | None
    teacher: Teacher | None
    trained_before: np.ndarray | None
    """The fingerprints of the rows that trained those two."""
    folds: Folds | None
    unlabelled: Split | None
    """The texts without answers that it learns from."""
    lessons: Lessons | None = None
    """The teacher's answers, once training has asked for them."""

    @property
    def selector(self) -> str:
        """The score that chooses the checkpoint."""
        return self.planned.metric or self.metric

    @property
    def all_data(self) -> dict[str, Split]:
        return self.splits | ({"unlabelled": self.unlabelled} if self.unlabelled else {})

    @property
    def wants_estimate(self) -> bool:
        """A labelled test set makes one needless, but not in a fold, where dev is what counts."""
        has_test = "test" in self.splits and any(record.labelled for record in self.splits["test"].records)
        return bool(self.source.folds) or (self.source.dev_share > 0 and not has_test)

    def reach(self) -> Reach:
        train, dev, pool = self.splits["train"].examples, self.splits.get("dev"), self.unlabelled
        settings, updates = self.planned, self.planned.updates(len(train))
        tokens = {name: int(split.examples.lengths.sum()) for name, split in self.all_data.items()}
        guessed = self.plan.get(GUESS_BATCH, 0) * (pool.examples if pool else train).lengths.mean()
        has_first_model = pool and cast(Guessing, self.task).guesses_after_training
        return Reach(
            updates=updates,
            an_update=float(min(settings.batch_size, len(train)) * train.lengths.mean() + guessed),
            watched=tokens["dev"] * self.plan.get(WATCHED, dev.size) / dev.size if dev else 0,
            evaluations=math.ceil(updates / (settings.eval_every or updates)),
            predicted=sum(tokens.values()) - (0 if self.folds else tokens["train"]),
            repeats=1 + bool(pool and self.baselines) + bool(has_first_model and not self.teacher),
        )

    def replan(self, decisions: Sequence[Decision]) -> None:
        """If they set another length, all that follows from it is decided anew."""
        most = Plan(tuple(decisions)).get("trainer.max_steps")
        kept = tuple(one for one in self.plan.decisions if not (most and one.key in FOLLOW_THE_LENGTH))
        self.plan, self.planned, self.folds = _plan_updates(
            self, self.splits, self.unlabelled, self.trained_before, Plan(kept).extended(decisions), most
        )

    def columns_to_remember(self) -> dict[str, Choice]:
        """The user's choices, and the names that were found. A position that was found would mislead on other files."""
        found: dict[str, Any] = {name: column for name, column in self.columns.items() if not column.isdecimal()}
        return found | {name: column for name, column in self.source.columns.items() if column is not None}

    def reading_to_remember(self) -> dict[str, str]:
        format = self.reader.formats[0]
        control = control_to_remember(format, self.source, self.task, self.columns)
        return {"format": format, "overlaps": self.source.overlaps} | control

    def idle_settings(self) -> list[str]:
        return idle_settings(self, self.reader, self.splits.get("dev"))

    def report(self) -> dict[str, Any]:
        return (
            self.task.describe()
            | {"columns": self.columns, "max_length": self.task.limit, "idle_settings": self.idle_settings()}
            | {"formats": list(filter(None, self.reader.formats)), "plan": self.plan.to_json()}
            | {"splits": {name: _describe(split) for name, split in self.all_data.items()}}
        )

    def outline(self) -> str:
        settings, updates = self.planned, self.planned.updates(len(self.splits["train"].examples))
        kept = "the last is kept" if settings.select == "last" else f"the best by dev {self.selector} is kept"
        if self.folds:
            kept += f", and {self.folds.scored} folds give the estimate"
        work = f"{updates:,} updates of {settings.batch_size} at rate {self.optimizer.lr:g}"
        return f"Plan: {self.pretrained.name}, {work}; {kept}. plan.json has the reasons"

    def log_findings(self) -> None:
        log.info("Data: %s", ", ".join(f"{split.size:,} {name}" for name, split in self.all_data.items()))
        read_as = f" (read as {', '.join(formats)})" if any(formats := self.reader.formats) else ""
        log.info("Columns: %s%s", ", ".join(f"{name}={column}" for name, column in self.columns.items()), read_as)
        for sentence in self.task.remarks():
            log.info("%s", sentence)
        for sentence in self.idle_settings():
            log.warning("%s", sentence)
        for name, split in self.all_data.items():
            for finding in split.findings.entries():
                if finding.kind != "unknown_tokens" or _unknown_rate(split) >= NOTABLE_UNKNOWN_RATE:
                    log.warning("%s: %s", name, finding)


@preserving_process_state()
def prepare(spec: RunSpec, on_read: OnRead | None = None, on_main: OnMain | None = None) -> Prepared:
    """With `on_main`, `model=auto` may load weights to compare its candidates."""
    experiment = Experiment.of(spec)
    task, adapter, source = experiment.task, experiment.adapter, experiment.source
    require_use(task, source)
    task.cache_dir = source.cache_dir = experiment.cache_dir
    task.decided = _stored_plan(experiment)
    earlier = InitRun.open(experiment.init_from, task, adapter) if experiment.init_from else None
    teacher = Teacher.open(experiment.teacher_name, task) if experiment.teacher_name else None
    reader, trained = Reader.of(task, source), _trained_before(experiment, earlier, teacher)
    data = read_splits(experiment, reader, trained, on_read)
    train, pool = data["train"], Pool(reader, source, data, teacher)
    typical = train if train.records else pool.fill_train()
    columns = next(iter(reader.chosen.values()))

    task.decided = task.decided.extended([open_model_for(experiment, typical, earlier, on_main)])
    pretrained = experiment.pretrained
    task.decided = task.decided.extended(trim_vocabulary(task, pretrained, pool.texts))
    task.decided = task.decided.extended(shape_static_head(pretrained, is_taught=bool(teacher)))
    task.bind(pretrained, adapter.extra_tokens)
    model = ModelProfile.of(pretrained, is_frozen=isinstance(adapter, None_))
    decisions = [*reader.decisions, *task.plan(train.records, model)]
    if task.max_length is None:
        decisions.append(plan_length(task.limit))
    task.decided = task.decided.extended(decisions)

    task.fit(train.records, train.findings)
    if earlier:
        earlier.require_fit(task)
    _check_data(task, data)
    if more := task.more_records(train.records, train.findings):
        train.records = [*train.records, *more]
    metric = _check_settings(experiment, model)
    _encode_splits(experiment, data)
    task.decided = task.decided.extended(pool.plan(is_trained=experiment.settings.max_steps != 0))
    if unlabelled := pool.split():
        _encode_splits(experiment, {"unlabelled": unlabelled})
    taught = [split.examples for split in (train, unlabelled) if split and split.size]
    if teacher and taught and experiment.settings.max_steps != 0:
        lessons = plan_lessons(taught, task.setting("noisy_copies"), is_static=model.is_static)
        task.decided = task.decided.extended(lessons)

    plan, planned, folds = _plan_updates(experiment, data, unlabelled, trained, task.decided)
    return Prepared(
        **vars(experiment),
        splits=data,
        metric=metric if task.selects_by else plan.get("trainer.metric", metric),
        columns=columns,
        reader=reader,
        plan=plan,
        planned=planned,
        earlier=earlier,
        teacher=teacher,
        trained_before=trained,
        folds=folds,
        unlabelled=unlabelled,
    )


def _plan_updates(
    experiment: Experiment,
    data: dict[str, Split],
    unlabelled: Split | None,
    trained: np.ndarray | None,
    plan: Plan,
    most_updates: int | None = None,
) -> tuple[Plan, TrainerSettings, Folds | None]:
    task, usual, optimizer, train = experiment.task, experiment.settings, experiment.optimizer, data["train"]
    work = replace(_workload(experiment, data), most_updates=most_updates)
    plan = plan.extended(plan_training(usual, experiment.schedule, optimizer.lr, work))
    if usual.metric is None:
        plan = plan.extended([plan_selector(next(iter(task.metrics())), task.selects_by)])
    planned, optimizer.lr = planned_settings(usual, plan), plan.get("optimizer.lr", optimizer.lr)
    experiment.schedule.plan(optimizer.lr, updates := planned.updates(len(train.examples)))
    if unlabelled and not experiment.teacher_name:
        # In a limited time the guesses are not all met.
        covers = cast(Guessing, task).guesses_after_training and not most_updates
        plan = plan.extended([plan_guesses(planned.batch_size, covers * len(unlabelled.examples) / updates)])
    folds = None
    if CROSS_FIT in plan:
        plan, folds = _cross_fitting(experiment, train, trained, plan, updates)
    return plan, planned, folds


def _trained_before(experiment: Experiment, earlier: InitRun | None, teacher: Teacher | None) -> np.ndarray | None:
    task, source = experiment.task, experiment.source
    found = [earlier and rows_that_trained(earlier.run, task, source), teacher and teacher.trained_rows(task, source)]
    known = [rows for rows in found if isinstance(rows, np.ndarray)]
    return np.concatenate(known) if known else None


def _cross_fitting(
    experiment: Experiment, train: Split, trained: np.ndarray | None, plan: Plan, updates: int
) -> tuple[Plan, Folds | None]:
    task, is_given = experiment.task, np.array([not record.context for record in train.records])
    groups = Groups.of(apart(train.records, is_given)[1], task.input_text, task.stratum, trained)
    if groups.new < 2:  # after `dataset.limit`, or without the rows that cannot train
        return plan, None
    traits = {"starts_near_best": task.starts_near_its_best(), "is_frozen": isinstance(experiment.adapter, None_)}
    plan = plan.extended(plan_folds(groups.new, updates, **traits))
    numbers = np.full(len(is_given), NEVER_HELD)
    numbers[is_given] = groups.folds(min(groups.new, plan.get(FOLD_COUNT)), experiment.source.dev_seed)
    folds = Folds(numbers, min(groups.new, plan.get(FOLDS_SCORED)), "")
    folds.digest = _stream_digest(map(repr, apart(train.records, folds.is_scored)[1]))
    return plan, folds


def _stored_plan(experiment: Experiment) -> Plan:
    """That of the run which these settings resume, or an empty one."""
    spec = experiment.spec
    stored = StoredRun.read(spec.folder) if has_work(spec.folder) else None
    if stored is None or differences(stored.essentials, spec.essentials).keys() - set(experiment.data_keys):
        return Plan()
    return Plan.read(spec.folder)


def _encode_splits(experiment: Experiment, data: dict[str, Split]) -> None:
    task, parent = experiment.task, experiment.pretrained.parent
    decided = {decision.key: decision.value for decision in task.decided.decisions if decision.key.startswith("task.")}
    recipe = [asdict(task), decided, task.state(), task.limit, task.processor_digest(), code_digest(type(task))]
    recipe.append(parent and parent.extension and parent.extension.digest)
    for name, split in data.items():
        split.digest = _stream_digest(map(repr, split.records))
        records = task.regrouped(split.records) if name == "train" else split.records
        places = _stream_digest(record.place for record in records)
        key = digest([recipe, split.digest, places, records is split.records])  # dev may be train's file
        split.examples = cached(experiment.cache_dir, key[:32], partial(_encode, task, records), split.findings)


def _workload(experiment: Experiment, data: dict[str, Split]) -> Workload:
    task, train, dev = experiment.task, data["train"], data.get("dev")
    return Workload(
        examples=len(train.examples),
        tokens=int(train.examples.lengths.sum()),
        dev_rows=len(dev.records) if dev else 0,
        dev_tokens=int(dev.examples.lengths.sum()) if dev else 0,
        dev_is_fold=bool(experiment.source.folds),
        coupled=isinstance(task, Coupled) and task.coupled,
        pooled=isinstance(task, Pooled),
        lessons=task.decided.get(LESSONS, 0),
        cheap_lessons=experiment.pretrained.is_static,
        rate_factor=task.rate_factor(),
        length_factor=task.length_factor(train.size),
    )


def _check_data(task: Task, data: dict[str, Split]) -> None:
    train = data["train"]
    train.records = keep(train.records, lambda record: task.can_train_on(record, train.findings))
    if not train.records:
        raise DataError(f"No training row can be used. {train.findings.entries()[-1]}")
    for split in data.values():
        task.inspect(split.records, split.findings)
        split.labels = count_labels(task, split.records)
    check_labels(*({name: getattr(split, key) for name, split in data.items()} for key in ("labels", "findings")))
    check_repeats(task, noted := {name: (split.records, split.findings) for name, split in data.items()})
    check_groups(noted)
    if "dev" in data and not any(record.labelled for record in data["dev"].records):
        raise DataError("dataset.dev has no labelled rows to select on. Set dataset.dev=null to draw dev from train.")


def _check_settings(experiment: Experiment, model: ModelProfile) -> str:
    """What would otherwise fail after the weights have loaded, or after training. Returns the score that selects."""
    task, settings = experiment.task, experiment.settings
    if experiment.extra_metrics.modules:
        task.metric_inputs([], [])
    experiment.export.check(task, experiment.adapter)
    if experiment.export.format:
        experiment.export.require_room(experiment.spec.folder)
    metric = settings.metric or next(iter(task.metrics()))
    if metric not in task.metrics():
        raise ConfigError(f"trainer.metric={metric} is not a score of this task. {suggest(metric, task.metrics())}")
    head, head_settings = task.backbone_kind()
    missing = experiment.pretrained.missing_for_words if head == "masked_lm" and not model.surely_predicts_words else ()
    skeleton = task.make_backbone(experiment.pretrained.skeleton(head, **head_settings), set(missing))
    if model.is_static and not isinstance(experiment.adapter, Full | None_):
        raise ConfigError(f"model=static has no layers for adapter={experiment.adapter.name}. Drop the adapter.")
    experiment.adapter.check(skeleton)
    if settings.gradient_checkpointing:
        skeleton.checkpoint_layers()
    return metric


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
