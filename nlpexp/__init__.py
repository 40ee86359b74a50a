"""Hydra-configured NLP experiments. `train` and `sweep` are the commands as calls, and `load` opens a saved run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from nlpexp.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from os import PathLike

    from datasets import Dataset
    from pandas import DataFrame

    from nlpexp.inference.index.index import Index
    from nlpexp.inference.predictor import Predictor
    from nlpexp.library.results import Run, Study
    from nlpexp.serving.shared_weights import Runs
    from nlpexp.training.choices import Precision

    Data: TypeAlias = str | PathLike[str] | DataFrame | Dataset | Iterable[Mapping[str, Any]]

__all__ = ["Run", "Study", "UserError", "load", "load_index", "load_many", "serve", "sweep", "train"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    if name in ("Run", "Study"):
        from nlpexp.library import results

        return getattr(results, name)
    raise AttributeError(f"module 'nlpexp' has no attribute {name!r}")


def train(
    *overrides: str,
    train: Data | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    unlabelled: Data | Iterable[str] | None = None,
    config_dir: str | PathLike[str] | None = None,
    config_name: str = "train",
) -> Run:
    """As `nlpexp train`: the same call again resumes, or returns the finished run. A mistake raises `UserError`."""
    from nlpexp.library import calls

    data = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    return calls.train(overrides, data, calls.files(config_dir, config_name))


def sweep(
    *overrides: str,
    train: Data | None = None,
    dev: Data | None = None,
    test: Data | None = None,
    unlabelled: Data | Iterable[str] | None = None,
    config_dir: str | PathLike[str] | None = None,
    config_name: str = "train",
) -> Study:
    """As `nlpexp train -m`. Jobs that fail are in `.failures`, unless none is left to report on."""
    from nlpexp.library import calls

    data = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    return calls.sweep(overrides, data, calls.files(config_dir, config_name))


def load(
    run: str | PathLike[str],
    *,
    device: str | None = None,
    precision: Precision = "auto",
    base: str | None = None,
    task: dict[str, Any] | None = None,
) -> Predictor:
    """Open a run folder, its `model/`, an export, or a trained model of the hub, by its id or its folder.

    `device` defaults to the GPU if there is one. `precision` follows the processor; on a GPU, or if training's was set,
    it is the run's own. `base` says where the base model is now, if it has moved. `task` changes settings
    that training does not depend on, as in `task={"beam_size": 8}`.
    """
    # Importing torch takes seconds, and `--help` must not wait.
    from nlpexp.inference.predictor import Predictor
    from nlpexp.inference.ready_made import open_model
    from nlpexp.training.world import pick_device

    saved = open_model(Path(run), base, task)
    return Predictor.on(pick_device(device), saved, precision)


def load_index(
    folder: str | PathLike[str],
    *,
    device: str | None = None,
    precision: Precision = "auto",
    base: str | None = None,
    task: dict[str, Any] | None = None,
) -> Index:
    """Open an index, to `search` it, or to `add` and `remove` notes. The options are those of `load`."""
    from nlpexp.inference.index.index import Index
    from nlpexp.inference.index.store import Store

    Store(Path(folder))  # the message for a folder that holds none
    return Index(Path(folder), load(folder, device=device, precision=precision, base=base, task=task))


def load_many(runs: Runs, *, device: str | None = None, precision: Precision = "auto") -> dict[str, Predictor]:
    """Open several runs, by their folders' names or by the keys of a mapping. They share what base weights they can."""
    from nlpexp.serving import shared_weights

    return shared_weights.load_many(runs, device, precision)


def serve(
    runs: Runs,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    device: str | None = None,
    precision: Precision = "auto",
    api_key: str | None = None,
    **limits: Any,
) -> None:
    """Serve runs over HTTP until interrupted. `limits` are those of `nlpexp serve`."""
    from nlpexp.errors import import_extra

    for module in ("fastapi", "uvicorn"):
        import_extra(module, extra="serve", needed_by="Serving")
    from nlpexp.serving import inputs, server

    given = inputs.Limits(**limits)
    server.serve(runs, host=host, port=port, device=device, precision=precision, api_key=api_key, limits=given)
