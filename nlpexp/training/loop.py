"""The one training loop: updates, evaluation on dev, selection and checkpoints."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch.nn.utils import get_total_norm

from nlpexp.errors import Stopped
from nlpexp.models.adapters.base import Weights
from nlpexp.models.memory import needing_memory
from nlpexp.training.batching import UpdateOrder
from nlpexp.training.checkpoints import Checkpoints, Progress
from nlpexp.training.observers.base import History, HistoryRow, Observer
from nlpexp.training.optimizers import Schedule
from nlpexp.training.selection import Evaluation, Selection
from nlpexp.training.settings import TrainerSettings
from nlpexp.training.stopping import StopRequests
from nlpexp.training.update import Accumulator, require_finite

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 120.0
CHECKPOINT_SHARE = 0.05  # of the time between two


def _record(history: History, observers: Sequence[Observer], row: HistoryRow) -> None:
    history.append(row)
    for observer in observers:
        observer.record(row)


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

    def __post_init__(self) -> None:
        self.engine, self.adapter = self.accumulator.engine, self.accumulator.adapter
        self.world = self.engine.world
        self.order = UpdateOrder(len(self.accumulator.examples), self.settings.batch_size, self.accumulator.seed)
        self.total = self.settings.updates(len(self.accumulator.examples))
        self._record = partial(_record, self.history, self.observers) if self.world.is_main else lambda _: None
        self.selection = Selection(
            task=self.accumulator.task,
            settings=self.settings,
            metric=self.metric,
            progress=self.progress,
            checkpoints=self.checkpoints,
            world=self.world,
            record=self._record,
        )

    def run(self) -> Weights:
        """Train to the end. Returns the selected weights on the main process, and leaves the task with their state."""
        progress = self.progress
        self.world.on_main(lambda: self.history.cut(progress.history_bytes, progress.step))
        self._saved_at, self._wait = time.monotonic(), CHECKPOINT_SECONDS
        with StopRequests(self.world) as stop:
            try:
                self._evaluate_if_due(stop)  # a run may have been stopped in the middle of one
                while not self._finished():
                    self._update()
                    stop.check()
                    self._evaluate_if_due(stop)
                    if self._finished() or self._checkpoint_is_due():
                        self._checkpoint()
            except Stopped as stopped:
                self._checkpoint()
                raise Stopped(stopped.signum, progress.step) from None
        if progress.step < self.total:
            log.info("Stopped early: dev %s has not improved in %d evaluations", self.metric, self.settings.patience)
        return self.selection.conclude(self.engine.weights)

    def _finished(self) -> bool:
        return self.progress.step >= self.total or self.progress.evaluations_since_best >= (
            self.settings.patience or math.inf
        )

    def _update(self) -> None:
        started, step = time.perf_counter(), self.progress.step + 1
        epoch, indices = self.order.update(step)
        loss, terms = self.accumulator.accumulate(step, epoch, indices)
        factor = self.schedule.factor(step, self.total)
        peaks = self.accumulator.task.peak_rates(step / self.total)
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
        self._record(
            row | {"grad_norm": norm, "examples": len(indices), "tokens": tokens, "seconds": round(seconds, 4)}
        )

    def _evaluate_if_due(self, stop: StopRequests) -> None:
        progress, step = self.progress, self.progress.step
        due = step == self.total or step % (self.settings.eval_every or self.order.per_epoch) == 0
        if not due or progress.evaluated_step == step:
            return
        if step == self.total:  # no later loss would show what this update has done
            last = self.engine.weights().values()
            self.world.on_main(lambda: require_finite(get_total_norm(last).item(), "size of the weights", step))
        if self.evaluate is not None:
            self.selection.judge(partial(self.evaluate, stop.check), self.engine.weights)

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
