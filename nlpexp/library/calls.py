"""The commands as calls."""

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nlpexp.cli.console import show_log
from nlpexp.config.files import ConfigFiles
from nlpexp.config.overrides import as_text, key_of, typed_value
from nlpexp.data.cache import default_cache_dir
from nlpexp.data.cache_budget import end_use
from nlpexp.data.memory import as_file, as_rows
from nlpexp.errors import ConfigError, RunError, WorkerFailed
from nlpexp.library.notebook import Caller
from nlpexp.library.results import Run, Study
from nlpexp.studies.application import run_one, run_sweep, understand
from nlpexp.studies.sweep import Sweep

_ONE_CALL = threading.RLock()


@contextmanager
def _in_turn() -> Iterator[None]:
    """Calls from several threads run one after another: Hydra, the log and the random state are the whole process's."""
    with _ONE_CALL, show_log():
        try:
            yield
        finally:
            end_use()


def files(folder: str | os.PathLike[str] | None, name: str) -> ConfigFiles:
    return ConfigFiles(() if folder is None else (os.fspath(folder),), None, name)


def _with_data(overrides: Sequence[str], data: Mapping[str, Any]) -> list[str]:
    for item in (item for item in overrides if not isinstance(item, str)):
        raise ConfigError(f"An override is text, such as 'seed=1', not a {type(item).__name__}. Pass data as train=.")
    typed = {key_of(item): item.partition("=")[2] for item in overrides}
    cache_dir = Path(typed_value("cache_dir", typed.get("cache_dir", "null")) or default_cache_dir())
    added = ["dataset=files"] if data["train"] is not None and "dataset" not in typed else []
    for split, given in ((split, given) for split, given in data.items() if given is not None):
        if f"dataset.{split}" in typed:
            raise ConfigError(f"dataset.{split} and {split}= both give the {split} rows. Drop one.")
        if split == "unlabelled":
            given = as_rows(given)
        path = os.fspath(given) if isinstance(given, str | os.PathLike) else as_file(given, split, cache_dir)
        added.append(f"dataset.{split}={as_text(path)}")
    return [*overrides, *added]


def train(overrides: Sequence[str], data: Mapping[str, Any], files: ConfigFiles) -> Run:
    with _in_turn():
        meant = understand(_with_data(overrides, data), files, multirun=False)
        if isinstance(meant, Sweep):
            raise ConfigError("dataset.folds makes a sweep. Call nlpexp.sweep.")
        outcome = run_one(meant, frontend := Caller())
        if outcome is None:
            raise RunError("The result is with the job's first process. Start workers with launcher=ddp instead.")
        frontend.conclude(outcome)
    return Run(outcome.folder)


def sweep(overrides: Sequence[str], data: Mapping[str, Any], files: ConfigFiles) -> Study:
    with _in_turn():
        study = run_sweep(Sweep(_with_data(overrides, data), files), Caller())
    failures = {ending.job.name: ending.error for ending in study.failures if ending.error}
    if study.report is None:
        raise next(iter(failures.values()), WorkerFailed("No job has finished."))
    return Study(study.folder, failures)
