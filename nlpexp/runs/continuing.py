"""`init_from`: a run starts from another's trained weights, and keeps its labels."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
import yaml

from nlpexp.config.plan import Decision
from nlpexp.data.findings import Findings
from nlpexp.data.sources import Files, Source
from nlpexp.data.splitting.copies import fingerprints
from nlpexp.errors import ConfigError, UserError
from nlpexp.inference.assembly import has_base
from nlpexp.inference.saved import SavedModel
from nlpexp.io.names import TRAINED_ROWS
from nlpexp.models.adapters import Adapter
from nlpexp.tasks.base import Task, TaskModel, overrides
from nlpexp.tasks.label_planning import INHERITED
from nlpexp.tasks.reader import Reader
from nlpexp.training.engines.base import trainable

log = logging.getLogger(__name__)

SCALING_KEYS = ("alpha", "rank", "key_gain")  # trained weights are multiplied by these, or divided


def rows_that_trained(run: Path, task: Task, source: Source) -> np.ndarray | None:
    """The fingerprints of the rows that trained a run, and the runs before it."""
    if source.draw_by == "position":
        return None
    try:
        if (run / TRAINED_ROWS).exists():
            return np.load(run / TRAINED_ROWS, allow_pickle=False)
        return _read_again(run, task)
    except (UserError, OSError, ValueError, KeyError, TypeError, EOFError, yaml.YAMLError) as error:
        log.warning(
            "The rows that trained %s are not known (%s). Any of them in this data will flatter the scores",
            run,
            error,
        )
        return None


def _read_again(run: Path, task: Task) -> np.ndarray:
    """Runs of releases 1 and 2 kept no fingerprints, so their training file stands in."""
    keys = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))["dataset"]
    names = ("train", "columns", "format", "encoding", "overlaps")
    files = Files(**{name: keys[name] for name in names if name in keys}, skip_bad_rows=True)
    records = Reader.of(task, files).read(files.tables("train", task.fields), Findings(), strict=False)
    return fingerprints(map(task.input_text, records))


@dataclass
class InitRun:
    run: Path
    saved: SavedModel

    @classmethod
    def open(cls, run: Path, task: Task, adapter: Adapter) -> "InitRun":
        saved = SavedModel.open(run)
        for key, old, new in (("task", saved.task, task), ("adapter", saved.adapter, adapter)):
            if type(old) is not type(new):
                raise ConfigError(
                    f"init_from={run} has {key}={old.name}, and this run {key}={new.name}. Drop {key}= to go on with "
                    "that run's, or export it with format=hf and give the export as model.name."
                )
        if saved.task.pretrained.is_static or saved.task.pretrained.kept_tokens:
            raise ConfigError(f"init_from={run} is static or has a trimmed vocabulary. Give it as teacher= instead.")
        for key in SCALING_KEYS:
            if (old_value := getattr(saved.adapter, key, None)) != getattr(adapter, key, None):
                raise ConfigError(
                    f"init_from={run} was trained with adapter.{key}={old_value:g}, and with another its weights "
                    f"would give other answers. Drop adapter.{key}."
                )
        task.inherit(saved.task)
        return cls(run, saved)

    @cached_property
    def digest(self) -> str:
        return self.saved.weights_digest()

    def plan_layers(self) -> Iterator[Decision]:
        if layers := getattr(self.saved.adapter, "layers", None):
            yield Decision("adapter.layers", layers, INHERITED)

    def require_fit(self, task: Task) -> None:
        """After the task has learned from the new data."""
        if self.saved.task.backbone_kind()[0] != task.backbone_kind()[0]:
            raise ConfigError(f"init_from={self.run} has another kind of head. Drop task.head, to go on with that one.")
        if not overrides(task, Task.inherit) and task.state() != self.saved.task.state():
            raise ConfigError(
                f"task={task.name} has learned other labels or settings from this data than init_from={self.run} has, "
                "and cannot join them. Drop init_from."
            )

    @torch.no_grad()
    def load_into(self, model: TaskModel, task: Task) -> None:
        old, new = self.saved.weights(), trainable(model)
        if not has_base(model, self.saved.manifest["base"]["digest"]):
            raise ConfigError(
                f"init_from={self.run} was trained on other frozen weights than those of {task.pretrained.name}. "
                "Drop the model, task and adapter settings that differ from that run's."
            )
        if lost := sorted(old.keys() - new.keys()):
            raise ConfigError(
                f"init_from={self.run} has trained {lost[0]}, which this run does not have. "
                "Drop the task and adapter settings that differ from that run's, and give the same kinds of data."
            )
        for name, weight in old.items():
            new[name].copy_(task.carry(name, weight, new[name]))
        log.info("Starting from the weights of %s", self.run)
