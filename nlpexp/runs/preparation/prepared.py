"""An experiment with its plan and its data, and what it tells of them."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from nlpexp.config.plan import Decision, Plan
from nlpexp.data.rows import Choice
from nlpexp.inference.corrections import control_to_remember
from nlpexp.runs.continuing import InitRun
from nlpexp.runs.experiment import Experiment
from nlpexp.runs.planning import (
    FOLLOW_THE_LENGTH,
    GUESS_BATCH,
    WATCHED,
    Reach,
)
from nlpexp.runs.preparation.updates import plan_updates
from nlpexp.runs.reading import Folds, Split
from nlpexp.runs.teaching.lessons import Lessons
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.runs.unused_keys import idle_settings
from nlpexp.tasks.protocols import Guessing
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
        self.plan, self.planned, self.folds = plan_updates(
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
