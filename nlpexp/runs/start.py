"""What a model's weights are before the first update."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TypeVar

import torch

from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.tasks.base import Task, TaskModel, overrides
from nlpexp.tasks.protocols import Guessing
from nlpexp.tasks.shapes import Guesses
from nlpexp.training.world import World

T = TypeVar("T")


def start(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> bool:
    """Take over an earlier run's weights, and fit what the task fits first. Returns whether there was any of that."""
    task, train = prepared.task, prepared.splits["train"].examples
    if prepared.earlier:
        prepared.earlier.load_into(model, task)
    is_due = overrides(task, Task.start) and prepared.planned.updates(len(train)) > 0
    fitted = _fit(partial(task.start, model, train), model, world, dtype) if is_due else {}
    _put(model, fitted)
    return bool(fitted or prepared.earlier)


def guess(prepared: Prepared, model: TaskModel, world: World, dtype: torch.dtype) -> Guesses:
    """After `start`. They follow from the untuned model and the data, so a resumed run makes them again."""
    if not (prepared.unlabelled and isinstance(task := prepared.task, Guessing)):
        return Guesses()
    work = partial(task.guess, model, prepared.splits["train"].examples, prepared.unlabelled.examples)
    guesses = _fit(work, model, world, dtype)
    _put(model, guesses.start)
    return guesses


def _put(model: TaskModel, weights: dict[str, torch.Tensor]) -> None:
    for name, value in weights.items():
        model.get_parameter(name).data.copy_(value)


def _fit(fit: Callable[[], T], model: TaskModel, world: World, dtype: torch.dtype) -> T:
    """On the main process. The others hear from it at each pass, so that their wait never times out."""
    backbone, stack, is_there = model.backbone, ExitStack(), False
    backbone.workplace = world.device

    def before_a_pass(*_: object) -> None:
        nonlocal is_there
        if not is_there:  # only now, since the task may have nothing to fit
            stack.enter_context(backbone.visiting(model))
            is_there = True
        world.gather(True)

    def work() -> T:
        with stack, backbone.multiplying_in(dtype):
            stack.callback(world.gather, False)
            for module in (model, backbone):
                stack.enter_context(module.register_forward_pre_hook(before_a_pass))
            return fit()

    while not world.is_main and world.gather(False)[0]:
        pass
    return world.on_main(work)
