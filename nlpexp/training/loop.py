"""The one training loop: updates, evaluation on dev, selection and checkpoints."""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from torch.nn.utils import get_total_norm

from nlpexp.errors import Diverged, Stopped
from nlpexp.models.adapters.base import Weights
from nlpexp.models.memory import needing_memory
from nlpexp.tasks.shapes import Scores
from nlpexp.training.batching import UpdateOrder
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.observers.base import History, HistoryRow, Observer
from nlpexp.training.optimizers import Schedule
from nlpexp.training.settings import TrainerSettings
from nlpexp.training.stopping import StopRequests
from nlpexp.training.update import Accumulator, diverged, require_finite

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 120.0
CHECKPOINT_SHARE = 0.05  # of the time between two
LAST_LOSSES = 20


@dataclass
class Evaluation:
    scores: Scores
    state: dict[str, Any] | None
    """The task's, with what it has fitted on dev. None if it fits nothing there."""


class Paused(Exception):
    """Training has reached the loop's `pause_at`, and has a checkpoint there."""

    def __init__(self, standing: dict[str, float]) -> None:
        self.standing = standing


@dataclass(kw_only=True)
class Loop:
    accumulator: Accumulator
    settings: TrainerSettings
    schedule: Schedule
    lr: float
    metric: str
    evaluate: Callable[[Callable[[], None]], Evaluation] | None
    """Scores on dev, if there is one. It calls its argument now and then, which raises if the run must stop."""
    checkpoints: Checkpoints
    history: History
    observers: Sequence[Observer]
    progress: Progress
    guessed: UpdateOrder | None = None
    """Of the last examples, whose answers are guesses. Each update gets some on top, and no epoch counts them."""
    pause_at: float | None = None
    """A share of the updates."""
    glance: Callable[[Callable[[], None]], Evaluation] | None = None
    """As `evaluate`, for a pause. It must leave no trace."""

    def __post_init__(self) -> None:
        self.engine, self.adapter = self.accumulator.engine, self.accumulator.adapter
        self.task, self.world = self.accumulator.task, self.engine.world
        examples = len(self.accumulator.examples) - (self.guessed.examples if self.guessed else 0)
        self.order = UpdateOrder(examples, self.settings.batch_size, self.accumulator.seed)
        self.total = self.settings.updates(examples)
        self._scored, self._last_losses = (-1, math.nan), deque[float](maxlen=LAST_LOSSES)

    def run(self) -> Weights:
        """Train to the end. Returns the selected weights on the main process, and leaves the task with their state."""
        progress = self.progress
        self.world.on_main(lambda: self.history.cut(progress.history_bytes, progress.step))
        self._saved_at, self._wait = time.monotonic(), CHECKPOINT_SECONDS
        with StopRequests(self.world) as stop:
            try:
                self._evaluate_if_due(stop)  # a run may have been stopped in the middle of one
                while not self._finished():
                    self._pause_if_due(stop)
                    self._update()
                    stop.check()
                    if progress.step == self.total:  # a kill in the last evaluation then loses no update
                        self._checkpoint()
                    self._evaluate_if_due(stop)
                    if progress.step < self.total and (self._finished() or self._checkpoint_is_due()):
                        self._checkpoint()
            except Stopped as stopped:
                self._checkpoint()
                raise Stopped(stopped.signum, progress.step) from None
        if progress.step < self.total:
            log.info("Stopped early: dev %s has not improved in %d evaluations", self.metric, self.settings.patience)
        if progress.settled:
            self.task.load_state(progress.settled)
        if progress.best_step is not None and self.settings.select == "best":
            log.info("Keeping update %d, with dev %s %.4f", progress.best_step, self.metric, progress.best_score)
        if self._selected_step == progress.step:
            return self.engine.weights()
        return self.checkpoints.load_best(self._selected_step) if self.world.is_main else {}

    @property
    def _selected_step(self) -> int:
        best = self.progress.best_step
        return self.progress.step if best is None or self.settings.select == "last" else best

    def _finished(self) -> bool:
        patience = self.settings.patience or math.inf
        return self.progress.step >= self.total or self.progress.evaluations_since_best >= patience

    def _record(self, row: HistoryRow) -> None:
        if self.world.is_main:
            self.history.append(row)
            for observer in self.observers:
                observer.record(row)

    def _update(self) -> None:
        started, step = time.perf_counter(), self.progress.step + 1
        epoch, indices = self.order.update(step)
        if self.guessed:
            indices += [self.order.examples + index for index in self.guessed.update(step)[1]]
        loss, terms = self.accumulator.accumulate(step, epoch, indices)
        self._last_losses.append(loss)
        factor = self.schedule.factor(step, self.total)
        peaks = self.task.peak_rates(step / self.total)
        rates = defaultdict(lambda: self.lr * factor, {group: peak * factor for group, peak in peaks.items()})
        with needing_memory("for the optimizer's state", "Use adapter=lora, or launcher=fsdp on more GPUs."):
            norm, lr = self.engine.step(rates), rates[""]
        if norm is None:
            log.info(
                "Update %d is skipped: it overflowed fp16. The loss scale is now %g", step, self.engine.scale.value
            )
        else:
            require_finite(norm, "gradient of the loss", step)
            self.adapter.after_update(self.engine.model.backbone, step, self.total)
        self.engine.clear_gradients()
        seconds = time.perf_counter() - started
        self.progress.step, self.progress.seconds = step, self.progress.seconds + seconds
        row: HistoryRow = {"step": step, "epoch": round(step / self.order.per_epoch, 4), "loss": loss, "lr": lr}
        row |= {"rates": {group: rates[group] for group in peaks if group}} if peaks.keys() - {""} else {}
        row |= {"terms": terms} if len(terms) > 1 else {}
        tokens = int(self.accumulator.examples.lengths[indices].sum())
        row |= {"grad_norm": norm, "examples": len(indices), "tokens": tokens, "seconds": round(seconds, 4)}
        self._record(row)

    def _evaluate_if_due(self, stop: StopRequests) -> None:
        progress, step = self.progress, self.progress.step
        due = step == self.total or step % (self.settings.eval_every or self.order.per_epoch) == 0
        if not due or progress.evaluated_step == step:
            return
        if step == self.total:  # no later loss would show what this update has done
            last = self.engine.weights().values()
            self.world.on_main(lambda: require_finite(get_total_norm(last).item(), "size of the weights", step))
        if self.evaluate is None:
            return
        evaluation = self._on_dev(self.evaluate, stop)
        self._scored = step, evaluation.scores[self.metric]
        self._keep_if_best(evaluation.scores[self.metric])
        if self._selected_step == step:
            progress.settled = evaluation.state
        self._record({"step": step, "dev": {name: x for name, x in evaluation.scores.items() if "/" not in name}})

    def _pause_if_due(self, stop: StopRequests) -> None:
        step = self.progress.step
        if self.pause_at is None or self.glance is None or step < self.pause_at * self.total:
            return
        self._checkpoint()
        if self._scored[0] != step:
            self._scored = step, self._on_dev(self.glance, stop).scores[self.metric]
        loss = fmean(self._last_losses) if self._last_losses else 0
        raise Paused({"step": step, "updates": self.total, "score": self._scored[1], "loss": loss})

    def _on_dev(self, evaluate: Callable[[Callable[[], None]], Evaluation], stop: StopRequests) -> Evaluation:
        try:
            return evaluate(stop.check)
        except Diverged:
            raise diverged("The model's output on dev is not finite", self.progress.step) from None

    def _keep_if_best(self, score: float) -> None:
        progress, step, best = self.progress, self.progress.step, self.progress.best_score
        progress.evaluated_step = step
        progress.evaluations_since_best += 1
        is_tuned_tie = score == best and progress.best_step == 0
        if best is None or is_tuned_tie or (score > best if self.task.metrics()[self.metric] else score < best):
            weights = self.engine.weights()
            self.world.on_main(lambda: self.checkpoints.save_best(step, weights))
            progress.best_step, progress.best_score, progress.evaluations_since_best = step, score, 0

    def _checkpoint_is_due(self) -> bool:
        every, minutes = self.settings.checkpoint_every, self.settings.checkpoint_minutes
        seconds = self._wait if minutes == "auto" else 60 * (minutes or math.inf)
        late = time.monotonic() - self._saved_at >= seconds
        return bool(self.world.sum([late])[0] or (every and self.progress.step % every == 0))

    def _checkpoint(self) -> None:
        started = time.monotonic()
        self.progress.engine = self.engine.state()
        lower = self.engine.model.backbone.lower
        beside = self.adapter.state() | (lower.cache.state() if lower and lower.cache else {})
        tensors = {
            "weights": self.engine.weights(),
            "optimizer": self.engine.moments(),
            "adapter": {name: x.cpu() for name, x in beside.items()},
        }

        def write() -> None:
            self.progress.history_bytes = self.history.secure()
            self.checkpoints.save(self.progress, tensors)

        self.world.on_main(write)
        self._saved_at = time.monotonic()
        if self.settings.checkpoint_minutes == "auto":
            took, before = self._saved_at - started, self._wait
            self._wait = max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)
            if before == CHECKPOINT_SECONDS < self._wait and not self._finished():
                log.info("A checkpoint takes %.0f s, so they will be %.0f minutes apart", took, self._wait / 60)
