"""What a model's weights are before the first update."""

from contextlib import ExitStack

import torch

from nlpexp.runs.preparation import Prepared
from nlpexp.tasks.base import Task, TaskModel, overrides
from nlpexp.training.world import World


def start(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> bool:
    """Take over an earlier run's weights, and fit what the task fits first. Returns whether there was any of that."""
    task, train = prepared.task, prepared.splits["train"].examples
    if prepared.earlier:
        prepared.earlier.load_into(model, task)
    is_due = overrides(task, Task.start) and prepared.planned.updates(len(train)) > 0
    fitted = _fit(prepared, model, world, dtype) if is_due else {}
    for name, value in fitted.items():
        model.get_parameter(name).data.copy_(value)
    return bool(fitted or prepared.earlier)


def _fit(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """On the main process. The others hear from it at each pass, so that their wait never times out."""
    backbone, stack, is_there = model.backbone, ExitStack(), False
    backbone.workplace = world.device

    def before_a_pass(*_: object) -> None:
        nonlocal is_there
        if not is_there:  # only now, since the task may have nothing to fit
            stack.enter_context(backbone.visiting(model))
            is_there = True
        world.gather(True)

    def work() -> dict[str, torch.Tensor]:
        with stack, backbone.multiplying_in(dtype):
            stack.callback(world.gather, False)
            for module in (model, backbone):
                stack.enter_context(module.register_forward_pre_hook(before_a_pass))
            return prepared.task.start(model, prepared.splits["train"].examples)

    while not world.is_main and world.gather(False)[0]:
        pass
    return world.on_main(work)
