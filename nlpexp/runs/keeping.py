"""From a loop that has ended to `model/`.

The last update is judged on the saved model, whose outputs then serve the final scores too. Until that has shown
whether its weights are the best, the folder is marked as unselected, and nothing else opens it.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nlpexp.errors import Diverged
from nlpexp.models.adapters.base import Weights
from nlpexp.models.memory import release
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.predictor import Predictor
from nlpexp.runs.preparation import Prepared
from nlpexp.runs.saved import save_model
from nlpexp.runs.scoring import DevScorer, predictor_for_scores
from nlpexp.tasks.protocols import Learning, Reviewed, Settling
from nlpexp.training.holding import Holding
from nlpexp.training.inference import Memo
from nlpexp.training.selection import Selection


@dataclass
class Keeper:
    """Call its methods on every process."""

    prepared: Prepared
    folder: RunFolder
    selection: Selection
    holding: Holding
    trained: int
    """How many weights."""
    facts: dict[str, Any]
    """What `save_model` wants to know beside the task and the weights."""
    is_open: bool
    """The last update is still to be judged."""
    unsettled: dict[str, Any]
    """The task's state before any evaluation."""

    def save(self, last: Weights) -> None:
        if self.is_open and Settling.of(self.prepared.task).settles():
            Learning.of(self.prepared.task).load_state(self.unsettled)  # which a resumed run has too
        earlier = None if self.is_open else self.selection.conclude()
        self._write(last if earlier is None else earlier, unselected=self.is_open)

    def _write(self, weights: Weights, *, unselected: bool) -> None:
        own = self.prepared
        write = partial(save_model, self.folder, own.task, own.adapter, weights, unselected=unselected, **self.facts)
        self.selection.world.on_main(write)

    def finish(self) -> Predictor | None:
        """Once the engine's memory is free. Returns the saved model, if it is loaded already."""
        try:
            predictor = self._judge_last() if self.is_open else None
        except Diverged:
            if self.selection.world.is_main:  # the other processes may not have met it
                self.folder.remove(self.folder.model)
            raise
        self.selection.world.on_main(lambda: self.folder.write_json(self.folder.summary, self._summary()))
        return predictor

    def _judge_last(self) -> Predictor | None:
        prepared, world = self.prepared, self.selection.world
        predictor = predictor_for_scores(prepared, self.folder, world, self.holding, unselected=True)
        predictor.inference.memo = Memo()
        # The run's own task settles, since the saved one lacks what only training knows.
        inference = replace(predictor.inference, task=prepared.task)
        self.selection.judge(DevScorer.of(prepared.splits["dev"], None, inference, prepared.metric), None)
        if (earlier := self.selection.conclude()) is None:
            predictor.saved.take_state_of(prepared.task)
            world.on_main(partial(predictor.saved.write_manifest, self.folder))
            return predictor
        del predictor, inference
        release()
        self._write(earlier, unselected=False)
        return None

    def _summary(self) -> dict[str, Any]:
        task, metric, selection = self.prepared.task, self.prepared.metric, self.selection
        progress, select = selection.progress, selection.settings.select
        return {
            "updates": progress.step,
            "selected_update": progress.best_step if select == "best" and progress.step else progress.step,
            "metric": metric,
            "higher_is_better": task.metrics()[metric],
            "formula": Reviewed.of(task).formula(metric),
            "scores": {
                name: {"higher_is_better": higher, "definition": Reviewed.of(task).definition(name)}
                for name, higher in task.metrics().items()
            },
            "trainable_parameters": self.trained,
            "update_seconds": round(progress.seconds, 2),
            "select": select,
        }
