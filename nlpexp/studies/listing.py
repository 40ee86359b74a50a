"""The runs under a folder, with their state and score. It only reads."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from nlpexp.errors import RunError
from nlpexp.io import names
from nlpexp.runs.report.results import PRUNED, Result, read_history


@dataclass
class Listed:
    run: str
    state: str
    """finished, running, stopped, pruned or damaged."""
    updates: int | None = None
    metric: str | None = None
    dev: float | None = None
    test: float | None = None


def list_runs(top: Path) -> list[Listed]:
    if not top.is_dir():
        raise RunError(f"There is no folder {top}. Name one that holds runs or sweeps.")
    folders = list(_run_folders(top))
    open_files = _open_files() if any(not (run / "metrics.json").exists() for run in folders) else set()
    return [_listed(folder, open_files) for folder in folders]


def _run_folders(top: Path) -> Iterator[Path]:
    for place, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        if "environment.json" in files and names.is_run(Path(place)):
            yield Path(place)


def _open_files() -> set[str]:
    """On this host. Trying a run's lock instead would write to its folder, and could turn away its owner."""
    return {file.path for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()}


def _listed(folder: Path, open_files: set[str]) -> Listed:
    try:
        if (folder / "metrics.json").exists():
            run = Result.read(folder)
            dev, test = (run.metrics.get(split, {}).get(run.metric) for split in ("dev", "test"))
            return Listed(str(folder), "finished", run.summary["updates"], run.metric, dev, test)
        history = read_history(folder)
    except (RunError, KeyError):
        return Listed(str(folder), "damaged")
    is_held = str((folder / names.LOCK).resolve()) in open_files
    state = "running" if is_held else "pruned" if (folder / PRUNED).exists() else "stopped"
    return Listed(str(folder), state, history[-1]["step"] if history else 0)
