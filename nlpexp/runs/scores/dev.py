"""Scoring on dev while a run trains."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from nlpexp.data.cache import Examples
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.data.splitting.by_content import Groups, apart
from nlpexp.data.spool import pick
from nlpexp.errors import ConfigError
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.io.files import read_json
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.planning import WATCHED
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.scores.held_out import HeldOut
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.checkpoints import Progress
from nlpexp.training.inference import Inference, Predicted
from nlpexp.training.loop import Evaluation


def dev_chooses(prepared: Prepared) -> bool:
    """Whether dev has a say in the saved model, which then scores too well on it."""
    task, settings = prepared.task, prepared.planned
    if not settings.updates(len(prepared.splits["train"].examples)):
        return task.settles() and task.settles_untrained
    return task.settles() or settings.select == "best"


def set_aside(prepared: Prepared) -> np.ndarray | None:
    """Where a cheaper score selects, training makes no rows for the estimate. Half of dev then waits for that."""
    if prepared.selector == prepared.metric or not (prepared.wants_estimate and dev_chooses(prepared)):
        return None
    groups = Groups.of(prepared.splits["dev"].records, prepared.task.input_text, prepared.task.stratum)
    return groups.folds(2, seed=0) == 1 if groups.new > 1 else np.zeros(len(groups.of_rows), bool)


@dataclass
class Halves:
    """Each half of dev chooses a checkpoint and thresholds by itself. The other half's rows under those are kept."""

    folder: RunFolder
    checkpoints: Path

    def _file(self, half: int) -> Path:
        return self.checkpoints / f"half-{half}.json"

    def forget(self) -> None:
        for half in (0, 1):
            self.folder.remove(self._file(half))

    def offer(self, half: int, merit: float, rows: dict[int, Prediction]) -> None:
        """An evaluation that is repeated after a kill changes nothing, so this needs no place in a checkpoint."""
        if not self._file(half).exists() or merit > read_json(self._file(half))["merit"]:
            self.folder.write_json(self._file(half), {"merit": merit, "rows": rows})

    def rows(self) -> dict[int, Prediction]:
        """By position among dev's records."""
        files = filter(Path.exists, map(self._file, (0, 1)))
        return {int(index): row for file in files for index, row in read_json(file)["rows"].items()}


@dataclass
class DevScorer:
    records: Sequence[Record]
    examples: Examples
    inference: Inference
    metric: str
    also: Callable[[HeldOut, Predicted], None] | None = None
    """Gets each evaluation, on the main process."""

    @classmethod
    def of(cls, prepared: Prepared, inference: Inference, folder: RunFolder, progress: Progress) -> "DevScorer":
        """On all of dev, or on a sample that every seed shares."""
        dev, task = prepared.splits["dev"], prepared.task
        inference = replace(inference, task=task.selecting_by(prepared.selector))
        scorer, aside = cls(dev.records, dev.examples, inference, prepared.selector), set_aside(prepared)
        chosen = np.arange(len(dev.records)) if aside is None else np.flatnonzero(~aside)
        if (size := prepared.plan.get(WATCHED)) is not None and size < len(chosen):
            chosen = chosen[list(sample(range(len(chosen)), size=size, seed=0))]
        if len(chosen) < len(dev.records):
            scorer.records, scorer.examples = pick(dev.records, chosen), dev.examples.of_records(chosen)
        if prepared.wants_estimate and dev_chooses(prepared) and aside is None:
            groups = Groups.of(scorer.records, task.input_text, lambda row: None if row.context else task.stratum(row))
            if groups.new > 1:
                halves = Halves(folder, folder.checkpoints)
                scorer.also = partial(_offer_halves, prepared, progress, halves, groups.folds(2, seed=0), chosen)
        return scorer

    def __call__(self, between: Callable[[], None] = lambda: None) -> Evaluation:
        task = self.inference.task
        held = HeldOut.predict(self.inference, self.records, self.examples, task.settling_rows(), between)
        task, predicted = held.settled(task)  # what it fits here must not reach the training, or a later evaluation
        scores = score_labelled(task, predicted.records, predicted.rows)
        if self.metric not in scores:
            raise ConfigError(f"The dev rows give no {self.metric}. Set trainer.metric to one of {list(scores)}.")
        if self.also:
            self.inference.world.on_main(partial(self.also, held, predicted))
        return Evaluation(scores, task.state() if task.settles() else None)


def _offer_halves(
    prepared: Prepared,
    progress: Progress,
    halves: Halves,
    sides: np.ndarray,
    positions: np.ndarray,
    held: HeldOut,
    whole: Predicted,
) -> None:
    """`sides` and `positions` have each held record's half, and its place in dev."""
    task, settings = prepared.task, prepared.planned
    is_asked = np.array([not record.context for record in held.records])
    # A record whose outputs were not held has a row from before any fitting, which is not the saved model's.
    counts = np.isin(np.arange(len(sides)), list(held.outputs)) if held.outputs else is_asked
    for half in (0, 1):
        rows = held.settled(task, sides == half)[1].rows if task.settles() else whole.rows
        merit = float(progress.step)
        if settings.select == "best":
            is_own = sides[is_asked] == half
            scores = score_labelled(task, apart(whole.records, is_own)[1], apart(rows, is_own)[1])
            merit = scores.get(prepared.metric, 0) * (1 if task.metrics()[prepared.metric] else -1)
        is_other = (counts & (sides != half))[is_asked]
        halves.offer(
            half, merit, dict(zip(positions[is_asked][is_other].tolist(), apart(rows, is_other)[1], strict=True))
        )
