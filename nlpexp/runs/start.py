"""What a model's weights are before the first update."""

import torch

from nlpexp.models.placement import visiting
from nlpexp.runs.preparation import Prepared
from nlpexp.tasks.base import Task, TaskModel, overrides
from nlpexp.training.world import World


def start(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> bool:
    """Take over an earlier run's weights, and fit what the task fits first. Returns whether there was any of that."""
    task, train = prepared.task, prepared.splits["train"].examples
    if prepared.earlier:
        prepared.earlier.load_into(model, task)

    def fit() -> dict[str, torch.Tensor]:
        with visiting(model, model.backbone.workplace), model.backbone.multiplying_in(dtype):
            return task.start(model, train)

    is_due = overrides(task, Task.start) and prepared.planned.updates(len(train)) > 0
    fitted = world.on_main(fit) if is_due else {}
    for name, value in fitted.items():
        model.get_parameter(name).data.copy_(value)
    return bool(fitted or prepared.earlier)
