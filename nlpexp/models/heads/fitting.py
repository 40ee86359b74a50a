"""Fits a head's few weights to fixed features, before training starts."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def minimize(loss: Callable[[], Tensor], weights: Sequence[Tensor], *, iterations: int, history: int = 10) -> None:
    """By L-BFGS, in place. `loss` is over all examples at once."""
    optimizer = torch.optim.LBFGS(weights, max_iter=iterations, history_size=history, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value

    with torch.enable_grad():
        optimizer.step(step)
