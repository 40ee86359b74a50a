"""Which update's weights a run keeps."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from nlpexp.errors import Diverged
from nlpexp.models.adapters.base import Weights
from nlpexp.tasks.base import Scores, Task
from nlpexp.tasks.protocols import Learning, Settling
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.observers import HistoryRow
from nlpexp.training.settings import TrainerSettings
from nlpexp.training.update import diverged
from nlpexp.training.world import World

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Selection:
    """It holds no model, so it can outlive the loop and judge the last update on the saved one."""

    task: Task
    settings: TrainerSettings
    metric: str
    progress: Progress
    checkpoints: Checkpoints
    world: World
    record: Callable[[HistoryRow], None]

    def judge(self, evaluate: Callable[[], Scores], weights: Callable[[], Weights] | None) -> None:
        """Score the present update on dev. If it is the best so far, its `weights` are put by."""
        progress, step = self.progress, self.progress.step
        try:
            scores = evaluate()
        except Diverged:
            raise diverged("The model's output on dev is not finite", step) from None
        score, best = scores[self.metric], progress.best_score
        progress.evaluated_step = step
        progress.evaluations_since_best += 1
        is_tuned_tie = score == best and progress.best_step == 0
        if best is None or is_tuned_tie or (score > best if self.task.metrics()[self.metric] else score < best):
            if weights:
                own = weights()
                self.world.on_main(lambda: self.checkpoints.save_best(step, own))
            progress.best_step, progress.best_score, progress.evaluations_since_best = step, score, 0
        if Settling.of(self.task).settles() and self.step == step:
            progress.settled = Learning.of(self.task).state()
        self.record({"step": step, "dev": {name: value for name, value in scores.items() if "/" not in name}})

    @property
    def step(self) -> int:
        best = self.progress.best_step
        return self.progress.step if best is None or self.settings.select == "last" else best

    def conclude(self) -> Weights | None:
        """Leave the task as it was at the selected update. Returns that one's weights, unless it is the last."""
        progress = self.progress
        if progress.settled:
            Learning.of(self.task).load_state(progress.settled)
        if progress.best_step is not None and self.settings.select == "best":
            log.info("Keeping update %d, with dev %s %.4f", progress.best_step, self.metric, progress.best_score)
        if self.step == progress.step:
            return None
        return self.checkpoints.load_best(self.step) if self.world.is_main else {}
