"""A model's answers for rows that it has not trained on, and the fitting of thresholds and the like to them."""

from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nlpexp.data.cache import Examples
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Pooled
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.inference import NOTE, Inference, Predicted


@dataclass
class HeldOut:
    records: Sequence[Record]
    rows: Sequence[Prediction]
    """Before anything is fitted to them, and before `Pooled.relate`."""
    outputs: dict[int, Sequence[Any]]
    """By position, of as many records as `Task.settle` wants."""

    @classmethod
    def predict(
        cls,
        inference: Inference,
        records: Sequence[Record],
        examples: Examples,
        room: int,
        between: Callable[[], None] = lambda: None,
    ) -> "HeldOut":
        held = {id(record) for record in sample(records, size=room, seed=0) if record.labelled} if room else ()
        # Copied, since an item may be a view that keeps its whole batch's outputs alive.
        inference = replace(inference, note=lambda record, items: deepcopy(items) if id(record) in held else None)
        rows = inference.decode(records, examples, between)
        outputs = {index: items for index, row in enumerate(rows) if (items := row.pop(NOTE, None)) is not None}
        return cls(records, rows, outputs)

    def settled(self, task: Task, chosen: np.ndarray | None = None) -> tuple[Task, Predicted]:
        """A copy of the task that is fitted to the chosen records, by default to all. And its rows for all of them."""
        task, records, rows = copy(task), self.records, list(map(dict, self.rows))
        if isinstance(task, Pooled):
            asked = records
            if chosen is not None:  # the others stay in the pool
                asked = [one if ask else replace(one, context=True) for one, ask in zip(records, chosen, strict=True)]
            task.settle_pool(asked, rows)
        if some := [index for index in self.outputs if chosen is None or chosen[index]]:
            settled = task.settle([records[index] for index in some], [self.outputs[index] for index in some])
            again = dict(zip(some, settled, strict=True))
            for index, items in self.outputs.items():
                row = again[index] if index in again else task.decode(records[index], items)
                rows[index] = {"id": records[index].id} | row
        return task, Predicted.related(task, records, rows)
