"""Optimizers and schedulers that are not nlpexp's own, named by `_target_`."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from hydra.utils import get_object
from torch import nn

from nlpexp.errors import ConfigError, suggest
from nlpexp.training.optimizers import Optimizer, Schedule

TOTALS = ("num_training_steps", "total_steps", "T_max")
WARMUP = "num_warmup_steps"


def require_known(node: str, target: str, options: dict[str, Any]) -> None:
    parameters = inspect.signature(get_object(target)).parameters
    if all(one.kind != one.VAR_KEYWORD for one in parameters.values()):
        for key in (key for key in options if key not in list(parameters)[1:]):
            raise ConfigError(f"{target} does not take {node}.{key}. {suggest(key, list(parameters)[1:])}")


@contextmanager
def _explained(node: str, target: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # it is someone else's code
        raise ConfigError(f"{target} cannot be the {node}: {error}. Set its keys with +{node}.KEY=VALUE.") from error


@dataclass(kw_only=True)
class ForeignOptimizer(Optimizer):
    moments: ClassVar[None] = None

    target: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_known("optimizer", self.target, self.options | ({"weight_decay": 0} if self.weight_decay else {}))
        weights = {"matrix": nn.Parameter(torch.ones(2, 2)), "bias": nn.Parameter(torch.ones(2))}
        for weight in weights.values():
            weight.grad = torch.ones_like(weight)
        with _explained("optimizer", self.target):  # before any weights load
            self.build(weights).step()

    def create(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        return get_object(self.target)(groups, lr=self.lr, **self.options)


@dataclass(kw_only=True)
class ForeignSchedule(Schedule):
    """It is played through once, on a stand-in, so that the rate stays a function of the step."""

    target: str
    options: dict[str, Any]

    def __post_init__(self) -> None:
        require_known("scheduler", self.target, self.options)
        self._parameters = inspect.signature(get_object(self.target)).parameters
        self._factors: list[float] = []

    def idle_keys(self) -> dict[str, str]:
        is_asked = WARMUP in self._parameters and WARMUP not in self.options
        return {} if is_asked else dict.fromkeys(["warmup_ratio", "warmup_steps"], f"{self.target} sets the rates")

    def warmup(self, total: int) -> int:
        return self.options.get(WARMUP, super().warmup(total) if WARMUP in self._parameters else 0)

    def plan(self, peak: float, total: int) -> None:
        supplied: dict[str, Any] = dict.fromkeys(TOTALS, total) | {WARMUP: self.warmup(total), "max_lr": peak}
        if self.options.get("cycle_momentum"):
            raise ConfigError("scheduler.cycle_momentum: a schedule sets the rate alone here. Drop it.")
        supplied |= {"cycle_momentum": False}
        supplied = {key: value for key, value in supplied.items() if key in self._parameters}
        if not total or not peak:
            self._factors = [0.0] * total
            return
        with _explained("scheduler", self.target):
            optimizer, self._factors = torch.optim.SGD([nn.Parameter(torch.ones(1))], lr=peak), []
            scheduler = get_object(self.target)(optimizer, **supplied | self.options)
            for step in range(total):
                if step:
                    scheduler.step()
                self._factors.append(float(optimizer.param_groups[0]["lr"]) / peak)

    def factor(self, step: int, total: int) -> float:
        return self._factors[step - 1]
