"""Which update's weights a run keeps."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nlpexp.errors import Diverged
from nlpexp.models.adapters.base import Weights
from nlpexp.tasks.base import Task
from nlpexp.tasks.shapes import Scores
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.observers.base import HistoryRow
from nlpexp.training.settings import TrainerSettings
from nlpexp.training.update import diverged
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@dataclass
class Evaluation:
    scores: Scores
    state: dict[str, Any] | None
    """The task's, with what it has fitted on dev. None if it fits nothing there."""


@dataclass(kw_only=True)
class Selection:
    task: Task
    settings: TrainerSettings
    metric: str
    progress: Progress
    checkpoints: Checkpoints
    world: World
    record: Callable[[HistoryRow], None]

    def judge(self, evaluate: Callable[[], Evaluation], weights: Callable[[], Weights]) -> None:
        """Score the present update on dev. If it is the best so far, its `weights` are put by."""
        progress, step = self.progress, self.progress.step
        try:
            evaluation = evaluate()
        except Diverged:
            raise diverged("The model's output on dev is not finite", step) from None
        scores = evaluation.scores
        score, best = scores[self.metric], progress.best_score
        progress.evaluated_step = step
        progress.evaluations_since_best += 1
        is_tuned_tie = score == best and progress.best_step == 0
        if best is None or is_tuned_tie or (score > best if self.task.metrics()[self.metric] else score < best):
            current = weights()
            self.world.on_main(lambda: self.checkpoints.save_best(step, current))
            progress.best_step, progress.best_score, progress.evaluations_since_best = step, score, 0
        if self.step == step:
            progress.settled = evaluation.state
        self.record({"step": step, "dev": {name: value for name, value in scores.items() if "/" not in name}})

    @property
    def step(self) -> int:
        best = self.progress.best_step
        return self.progress.step if best is None or self.settings.select == "last" else best

    def conclude(self, last: Callable[[], Weights]) -> Weights:
        """Give the task what was fitted on dev at the selected update, and return that update's weights."""
        progress = self.progress
        if progress.settled:
            self.task.load_state(progress.settled)
        if progress.best_step is not None and self.settings.select == "best":
            log.info("Keeping update %d, with dev %s %.4f", progress.best_step, self.metric, progress.best_score)
        if self.step == progress.step:
            return last()
        return self.checkpoints.load_best(self.step) if self.world.is_main else {}
