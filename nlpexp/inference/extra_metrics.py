"""Scores beyond a task's own, through the `evaluate` library.

Its modules are code, so they come from the command alone: a saved model never names one.
"""

import logging
import math
from collections.abc import Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from nlpexp.config.trees import flatten
from nlpexp.data.rows import Record
from nlpexp.errors import ConfigError, import_extra
from nlpexp.io.reads import note_read
from nlpexp.tasks.base import Task
from nlpexp.tasks.shapes import Prediction, Scores, labelled

log = logging.getLogger(__name__)


class ExtraMetrics:
    """An entry is a hub name or a local module, or a mapping of `name`, `config` and arguments for `compute`."""

    def __init__(self, entries: Sequence[str | dict[str, Any]]) -> None:
        self.modules = []
        for entry in entries:
            arguments = {"name": entry} if isinstance(entry, str) else dict(entry)
            name, config = str(arguments.pop("name", None)), arguments.pop("config", None)
            note_read([Path(name), Path(name, f"{Path(name).name}.py")])
            evaluate: Any = import_extra("evaluate", extra="metrics", needed_by="metrics")
            try:
                self.modules.append((name, evaluate.load(name, config, keep_in_memory=True), arguments))
            except Exception as error:  # whatever the module's own code raises
                raise ConfigError(
                    f"metrics: '{name}' cannot be loaded: {error} Check the name and the network."
                ) from error

    def add_to(self, scores: Scores, predictions: list[Any], references: list[Any]) -> None:
        for name, module, arguments in self.modules:
            try:
                results = module.compute(predictions=predictions, references=references, **arguments)
            except Exception as error:
                raise ConfigError(
                    f"metrics: '{name}' failed: {error} Give arguments as in metrics=[{{name:f1,average:macro}}]."
                ) from error
            for key, value in flatten(results, "/"):
                if isinstance(value, Real):
                    scores[f"{Path(name).stem}_{key}" if key in scores else key] = float(value)


def score_labelled(
    task: Task, records: Sequence[Record], predictions: Sequence[Prediction], extra: ExtraMetrics | None = None
) -> Scores:
    """Scores over the records that have a reference; empty if none has."""
    records, rows = labelled(records, predictions)
    scores = task.score(records, rows) if records else {}
    if scores and extra and extra.modules:
        extra.add_to(scores, *task.metric_inputs(records, rows))
    if broken := [name for name, score in scores.items() if not math.isfinite(score)]:
        log.warning("These scores are not numbers, and are left out: %s", ", ".join(broken[:10]))
    return {name: score for name, score in scores.items() if math.isfinite(score)}
