"""Hydra-configured NLP experiments. `nlpexp.load(DIR).predict([...])` uses a saved run from Python."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from os import PathLike

    from nlpexp.runs.predictor import Predictor
    from nlpexp.serving.shelf import Runs

__version__ = "0.1.0"


def load(
    run: str | PathLike[str], *, device: str | None = None, base: str | None = None, task: dict[str, Any] | None = None
) -> Predictor:
    """Open a run folder, its `model/`, or an export.

    `device` defaults to the GPU if there is one. `base` says where the base model is now, if it has moved. `task`
    changes settings that training does not depend on, as in `task={"beam_size": 8}`.
    """
    # Importing torch takes seconds, and `--help` must not wait.
    from nlpexp.runs.predictor import Predictor
    from nlpexp.runs.saved import SavedModel
    from nlpexp.training.world import World, pick_device

    return Predictor(SavedModel.open(Path(run), base, task), World(pick_device(device)))


def load_many(runs: Runs, *, device: str | None = None) -> dict[str, Predictor]:
    """Open several runs, by their folders' names or by the keys of a mapping. They share what base weights they can."""
    from nlpexp.serving import shelf

    return shelf.load_many(runs, device)


def serve(
    runs: Runs,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str | None = None,
    api_key: str | None = None,
    **limits: Any,
) -> None:
    """Serve runs over HTTP until interrupted. `limits` are those of `nlpexp serve`."""
    from nlpexp.errors import import_extra

    for module in ("fastapi", "uvicorn"):
        import_extra(module, extra="serve", needed_by="Serving")
    from nlpexp.serving import inputs, server

    server.serve(runs, host=host, port=port, device=device, api_key=api_key, limits=inputs.Limits(**limits))
