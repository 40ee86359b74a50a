"""Hydra-configured NLP experiments. `nlpexp.load(DIR).predict([...])` uses a saved run from Python."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from nlpexp.runs.predictor import Predictor

__version__ = "0.1.0"


def load(run: str | PathLike[str], *, device: str | None = None, base: str | None = None) -> Predictor:
    """Open a run folder or its `model/`.

    `device` defaults to the GPU if there is one. `base` says where the base model is now, if it has moved.
    """
    from nlpexp.runs.predictor import Predictor  # importing torch takes seconds, and `--help` must not wait

    return Predictor.load(run, device=device, base=base)
