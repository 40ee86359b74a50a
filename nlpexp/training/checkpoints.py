"""Checkpoints, and the best weights so far.

    checkpoints/step-000120/{weights,optimizer,adapter}.safetensors, state.json
    checkpoints/best-000080.safetensors

Tensors are stored whole and by name, so any engine and any number of processes can resume from them.
"""

import hashlib
import json
import logging
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file

from nlpexp.io.owned import OwnFolder
from nlpexp.models.adapters.base import Weights

log = logging.getLogger(__name__)

KEPT = 2  # the newest, and one to fall back on
PARTS = ("weights", "optimizer", "adapter")


@dataclass
class Progress:
    """All the loop's state that is not a tensor."""

    step: int = 0
    evaluated_step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    evaluations_since_best: int = 0
    history_bytes: int = 0
    seconds: float = 0.0
    engine: dict[str, Any] = field(default_factory=dict)
    settled: dict[str, Any] | None = None
    """The task's state after the evaluation of the weights that would be kept now."""


class Checkpoints:
    def __init__(self, folder: Path, run: OwnFolder | None = None) -> None:
        """By default `folder` lies directly in the run's."""
        self.folder, self._run = folder, run or OwnFolder(folder.parent)

    def save(self, progress: Progress, tensors: dict[str, Weights]) -> None:
        with self._run.staged(self._step_folder(progress.step)) as partial:
            partial.mkdir()
            for part in PARTS:
                save_file(tensors[part], partial / f"{part}.safetensors")
            state = {"progress": asdict(progress), "digests": self._digests(partial, progress)}
            (partial / "state.json").write_text(json.dumps(state, indent=2))
        for folder in [path for path in self._step_folders() if int(path.name[5:]) <= progress.step][KEPT:]:
            self._run.remove(folder)
        self._drop_unneeded_best(progress.best_step)

    def newest(self) -> Progress | None:
        """The newest checkpoint that is whole."""
        for folder in self._step_folders():
            if progress := self._verified(folder):
                log.info("Resuming from %s", folder)
                return progress
            log.warning("%s is damaged; going back to the checkpoint before it", folder)
            self._run.remove(folder)
        return None

    def load(self, step: int, part: str) -> Weights:
        return load_file(self._step_folder(step) / f"{part}.safetensors")

    def save_best(self, step: int, weights: Weights) -> None:
        with self._run.staged(self._best_file(step)) as partial:
            save_file(weights, partial)
        self._drop_unneeded_best(step)

    def load_best(self, step: int) -> Weights:
        return load_file(self._best_file(step))

    def _step_folder(self, step: int) -> Path:
        return self.folder / f"step-{step:06d}"

    def _best_file(self, step: int) -> Path:
        return self.folder / f"best-{step:06d}.safetensors"

    def _step_folders(self) -> list[Path]:
        """Newest first."""
        found = [path for path in self.folder.glob("step-*") if path.name[5:].isdecimal()]
        recorded = {file.parent for file in self._run.files()}
        found = [path for path in found if path in recorded or (path / "state.json").exists()]
        return sorted(found, key=lambda path: -int(path.name[5:]))

    def _digests(self, folder: Path, progress: Progress) -> dict[str, str]:
        files = {part: folder / f"{part}.safetensors" for part in PARTS}
        if progress.best_step is not None:
            files["best"] = self._best_file(progress.best_step)
        digests = {}
        for part, file in files.items():
            with file.open("rb") as stream:
                digests[part] = hashlib.file_digest(stream, "sha256").hexdigest()
        return digests

    def _verified(self, folder: Path, *, quick: bool = False) -> Progress | None:
        try:
            state = json.loads((folder / "state.json").read_text())
            progress = Progress(**state["progress"])
            return progress if quick or state["digests"] == self._digests(folder, progress) else None
        except (OSError, ValueError, KeyError, TypeError):
            return None

    def _drop_unneeded_best(self, current: int | None) -> None:
        """A checkpoint needs the weights that were best in its day."""
        kept = (self._verified(folder, quick=True) for folder in self._step_folders())
        steps = [current, *(progress.best_step for progress in kept if progress)]
        for file in set(self.folder.glob("best-*")) - {self._best_file(step) for step in steps if step is not None}:
            self._run.remove(file)
        for leftover in self.folder.glob(".*.partial"):
            self._run.remove(leftover)
