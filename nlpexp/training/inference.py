"""Predictions for records, shared out over the processes and returned in input order."""

from collections.abc import Callable, Generator, Sequence
from copy import copy
from dataclasses import dataclass, fields, is_dataclass
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch

from nlpexp.data.cache import Examples
from nlpexp.data.rows import Record
from nlpexp.errors import Diverged
from nlpexp.models.memory import is_out_of_memory
from nlpexp.models.process_state import library_settings
from nlpexp.tasks.base import Batch, Task
from nlpexp.tasks.protocols import Generating, Pooled
from nlpexp.tasks.shapes import Prediction
from nlpexp.training.batching import micro_batches
from nlpexp.training.memory import smaller_budget
from nlpexp.training.world import World

T = TypeVar("T")

NOTE = "_note"


def finish(steps: Generator[None, None, T], between: Callable[[], None] = lambda: None) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            return end.value
        between()


def require_numbers(outputs: Any) -> None:
    """Of a tensor, or of those in a container. A logit of -inf only rules a label out."""
    if isinstance(outputs, torch.Tensor):
        if outputs.is_floating_point() and not (outputs < torch.inf).all():
            raise Diverged(
                "The model's output is not finite, so its training has diverged. Train with a lower optimizer.lr."
            )
    elif isinstance(outputs, dict):
        require_numbers(tuple(outputs.values()))
    elif is_dataclass(outputs):
        require_numbers(tuple(getattr(outputs, field.name) for field in fields(outputs)))
    elif isinstance(outputs, tuple):
        for part in outputs:
            require_numbers(part)


@dataclass
class Predicted:
    """Records with their predictions, context left out."""

    records: Sequence[Record]
    rows: list[Prediction]
    vectors: np.ndarray | None = None
    notes: Sequence[Any] = ()
    warnings: Sequence[str] = ()
    """For a caller who sees no log: what was cut, or read in parts."""

    @classmethod
    def related(cls, task: Task, records: Sequence[Record], rows: Sequence[Prediction]) -> "Predicted":
        notes = [row.pop(NOTE, None) for row in rows]
        vectors = task.relate(records, rows) if isinstance(task, Pooled) else None
        asked = [index for index, record in enumerate(records) if not record.context]
        vectors = None if vectors is None else vectors[asked]
        return cls([records[i] for i in asked], [rows[i] for i in asked], vectors, [notes[i] for i in asked])


@dataclass
class Inference:
    task: Task
    run: Callable[[Batch], Any]
    world: World
    max_tokens: int
    packed: bool
    lockstep: bool = False
    """All processes must run the model equally often."""
    context_outputs: dict[Any, Any] | None = None
    """If given, keeps what was computed for context, so that a pool which splits share runs once."""
    note: Callable[[Record, Sequence[Any]], Any] | None = None
    """If given, what it makes of a record's outputs comes back in `Predicted.notes`."""
    equal_batches: bool = False
    """The processes work on each batch together, as under tensor parallelism."""
    budget_key: str = "trainer.max_tokens"

    def predict(self, records: Sequence[Record], examples: Examples) -> Predicted:
        return Predicted.related(self.task, records, self.decode(records, examples))

    def decode(
        self, records: Sequence[Record], examples: Examples, between: Callable[[], None] = lambda: None
    ) -> list[Prediction]:
        """A row for each record, before `Pooled.relate`. All processes call `between` after each micro-batch."""
        return finish(self.steps(records, examples), between)

    def steps(self, records: Sequence[Record], examples: Examples) -> Generator[None, None, list[Prediction]]:
        """The same, pausing after each micro-batch."""
        # The batches do not depend on the number of processes, so neither does their rounding.
        context = np.array([record.context for record in records], bool)[examples.records]
        kept = {} if self.context_outputs is None else self.context_outputs
        content_of = self.task.content_of
        keys = {index: content_of(records[examples.records[index]]) for index in np.flatnonzero(context).tolist()}
        # Where the data decides how often the model runs, equal batches keep the processes in step.
        may_drift = self.lockstep and isinstance(self.task, Generating) and not self.task.keeps_in_step
        world = World(self.world.device) if self.equal_batches or may_drift else self.world
        rounds = []  # a batch for each process; those for context may take fewer passes, so they do not mix
        for some in (np.flatnonzero(~context).tolist(), [index for index, key in keys.items() if key not in kept]):
            batches = micro_batches(some, examples.lengths, self.max_tokens, packed=self.packed)
            rounds += [batches[start : start + world.size] for start in range(0, len(batches), world.size)]
        bounds = np.searchsorted(examples.records, np.arange(len(records) + 1))
        # A record of one example is decoded at once, since its outputs may be far larger than its row.
        is_alone = ((np.diff(bounds) == 1)[examples.records] & ~context).tolist()
        mine: dict[int, Any] = {}
        for batches in rounds:
            with library_settings, torch.no_grad():
                if world.rank < len(batches):
                    mine |= self._outputs(examples, batches[world.rank])
                    alone = [index for index in batches[world.rank] if is_alone[index]]
                    own = [records[number] for number in examples.records[alone].tolist()]
                    mine |= zip(alone, self._rows(own, [[mine[index]] for index in alone]), strict=True)
                elif self.lockstep:
                    self._outputs(examples, batches[-1][-1:])
            yield
        outputs = {index: item for part in world.gather(mine) for index, item in part.items()}
        for index, key in keys.items():
            outputs[index] = copy(kept[key] if key in kept else kept.setdefault(key, outputs[index]))
        return [
            outputs[start]
            if stop - start == 1 and is_alone[start]
            else self._rows([record], [[outputs[i] for i in range(start, stop)]])[0]
            for record, (start, stop) in zip(records, pairwise(bounds.tolist()), strict=True)
        ]

    def _rows(self, records: Sequence[Record], outputs: Sequence[Sequence[Any]]) -> list[Prediction]:
        answers = self.task.decode_each(records, outputs) if records else []
        rows = [{"id": record.id} | answer for record, answer in zip(records, answers, strict=True)]
        if self.note:
            for row, record, items in zip(rows, records, outputs, strict=True):
                row[NOTE] = self.note(record, items)
        return rows

    def _outputs(self, examples: Examples, indices: list[int]) -> dict[int, Any]:
        chosen = examples.take(indices)
        try:
            outputs = self.run(self.task.collate(chosen, None))
            require_numbers(outputs)
            return dict(zip(indices, self.task.split(chosen, outputs), strict=True))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        tokens = int(examples.lengths[indices].sum())
        budget = smaller_budget(tokens, len(indices), can_split=not self.lockstep, key=self.budget_key)
        parts = micro_batches(indices, examples.lengths, budget, packed=self.packed)
        return {index: item for part in parts for index, item in self._outputs(examples, part).items()}
