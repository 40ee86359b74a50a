"""Small data is scored without giving up a row: models that each leave out a fold of train predict that fold."""

import logging
import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.splitting.by_content import apart
from nlpexp.io.names import FOLDS
from nlpexp.models.memory import release
from nlpexp.runs.fitting import Fitter, only_warnings
from nlpexp.runs.planning import COMPARED_ROWS, CURVE_UPDATES, FOLD_UPDATES
from nlpexp.runs.planning import FOLDS as USUAL_FOLDS
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.reading import Folds, Split
from nlpexp.runs.scores.held_out import HeldOut
from nlpexp.runs.scores.traits import Explained, explain_errors, reported_split
from nlpexp.tasks.base import Task
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.inference import Inference, Predicted

log = logging.getLogger(__name__)

Outputs = list[Sequence[Any]]
LEAST_FOR_CURVE = 20  # rows that both of its models predict


@dataclass
class CrossFit:
    task: Task
    """The copy that scores these rows."""
    split: Split
    """The rows that were held out, in the file's order."""
    parts: list[tuple[Sequence[Record], np.ndarray]]
    """For each fold, the rows that trained its model, and the positions of its own in `split`."""
    predicted: Predicted
    """With the thresholds and confidences that were fitted to the other folds."""
    curve: tuple[Predicted, Predicted] | None
    """The same rows, from a model of half as many training rows, and from the folds' models."""
    explained: Explained


@dataclass
class Untrained:
    """A run's parts before its own training changes them."""

    prepared: Prepared
    folds: Folds
    state: dict[str, Any]
    adapter: Any
    explained: Explained = field(default_factory=dict)
    own_outputs: Outputs = field(default_factory=list)
    """Of the run's model, for some rows that it has trained on."""
    fold_outputs: Outputs = field(default_factory=list)
    """For the same rows, each from a fold's model that has trained on it too."""

    @classmethod
    def of(cls, prepared: Prepared) -> "Untrained":
        assert prepared.folds
        return cls(prepared, prepared.folds, deepcopy(prepared.task.state()), deepcopy(prepared.adapter))

    def note_own(self, inference: Inference) -> None:
        """Gets the run's model after its last update."""
        self.own_outputs += self._compared_outputs(inference, range(self.folds.scored))

    def _compared_outputs(self, inference: Inference, models: Sequence[int]) -> Outputs:
        """Each fold's model is asked about a few rows of the next fold."""
        outputs: Outputs = []
        if not self.prepared.task.settles() or not (wanted := self.prepared.plan.get(COMPARED_ROWS)):
            return outputs
        for number in models:
            is_in = self.folds.numbers == (number + 1) % self.folds.scored
            part = self._part(inference.task, is_in & (is_in.cumsum() <= math.ceil(wanted / self.folds.scored)))
            outputs += HeldOut.predict(inference, part.records, part.examples, len(part.records)).outputs.values()
        return outputs

    def cross_fit(self, fitter: Fitter) -> CrossFit:
        """After the run's own training, on every process. Leaves the task settled on all that was held out."""
        prepared, numbers, is_scored = self.prepared, self.folds.numbers, self.folds.is_scored
        task, train, state = prepared.task, prepared.splits["train"], deepcopy(prepared.task.state())
        split, sides = self._part(task, is_scored), numbers[is_scored]
        parts = [(apart(train.records, numbers == n)[0], np.flatnonzero(sides == n)) for n in range(self.folds.scored)]
        rows, outputs = dict[int, Prediction](), dict[int, Sequence[Any]]()
        for number, (_, positions) in enumerate(parts):
            log.info("Fold %d of %d, for the estimate", number + 1, len(parts))
            fold = self._predict(fitter, str(number), numbers != number, numbers == number, FOLD_UPDATES)
            rows |= dict(zip(positions.tolist(), fold.rows, strict=True))
            outputs |= {int(positions[index]): items for index, items in fold.outputs.items()}
        held = HeldOut(split.records, [rows[index] for index in range(len(sides))], dict(sorted(outputs.items())))
        curve = self._curve(fitter, held)
        task.load_state(state)
        scoring = task.cross_fitted([(trained, [split.records[i] for i in some.tolist()]) for trained, some in parts])
        if task.settles() and (prepared.plan.get(FOLD_UPDATES) or task.settles_untrained):
            for number, (_, positions) in enumerate(parts):
                settled = held.settled(scoring, sides != number)[1].rows
                rows |= {index: settled[index] for index in positions.tolist()}
            task.load_state(fitter.world.on_main(lambda: held.settled(scoring)[0].state()))
            if self.own_outputs:
                task.carry_over(self.fold_outputs, self.own_outputs)
        return CrossFit(
            scoring, split, parts, Predicted(split.records, [rows[i] for i in range(len(sides))]), curve, self.explained
        )

    def _curve(self, fitter: Fitter, held: HeldOut) -> tuple[Predicted, Predicted] | None:
        numbers, count = self.folds.numbers, int(self.folds.numbers.max()) + 1
        is_trained = (numbers < 0) | (numbers >= count - (count - 1) // 2)
        is_asked = self.folds.is_scored & ~is_trained
        if count < USUAL_FOLDS or is_asked.sum() < LEAST_FOR_CURVE or not self.prepared.plan.get(CURVE_UPDATES):
            return None
        log.info("One more model, on half as many rows, for the learning curve")
        half = self._predict(fitter, "half", is_trained, is_asked, CURVE_UPDATES)
        rows = apart(held.rows, is_asked[self.folds.is_scored])[1]
        return Predicted(half.records, list(half.rows)), Predicted(half.records, list(rows))

    def _part(self, task: Task, is_in: np.ndarray, *, to_train: bool = False) -> Split:
        train = self.prepared.splits["train"]
        part = Split(apart(train.records, is_in)[1], Findings())
        if task.regrouped(train.records) is train.records:
            part.examples = train.examples.of_records(np.flatnonzero(is_in))
        else:
            records = task.regrouped(part.records) if to_train else part.records
            part.examples = Examples.in_memory(task.encode(records, part.findings))
        return part

    def _predict(self, fitter: Fitter, name: str, is_trained: np.ndarray, is_asked: np.ndarray, length: str) -> HeldOut:
        """`length` is the plan's key for its updates."""
        prepared, updates = self.prepared, self.prepared.plan.get(length)
        prepared.task.load_state(deepcopy(self.state))
        trained, held = (apart(prepared.splits["train"].records, is_in)[1] for is_in in (is_trained, is_asked))
        encoding = prepared.task.cross_fitted([(trained, held)])
        run_updates = prepared.planned.updates(len(prepared.splits["train"].examples))
        fold = replace(
            prepared,
            splits={"train": self._part(encoding, is_trained, to_train=True)},
            adapter=deepcopy(self.adapter),
            schedule=prepared.schedule.shortened(prepared.optimizer.lr, run_updates, updates),
            planned=replace(prepared.planned, max_steps=updates, select="last", patience=None),
        )
        asked, found = self._part(encoding, is_asked), []
        room = -(-prepared.task.settling_rows() // self.folds.scored)

        def predict(inference: Inference) -> None:
            if length == FOLD_UPDATES:
                self.fold_outputs += self._compared_outputs(inference, [int(name)])
            decoding = inference.task.cross_fitted([(trained, asked.records)])  # anew: training has changed the task
            inference = replace(inference, task=decoding)
            found.append(HeldOut.predict(inference, asked.records, asked.examples, room))
            if length == FOLD_UPDATES and reported_split(prepared) == "dev":  # the saved model has seen these rows
                self.explained |= explain_errors(
                    inference, asked.records, found[0].rows, prepared.metric, self.folds.scored
                )

        release()  # the memory of the model before
        with only_warnings():
            fitter.fit(fold, home=fitter.folder.checkpoints / FOLDS / name, at_end=predict)
        return found[0]
