"""The run folder: who may write in it, and whether a command may continue what it holds."""

import logging
import os
import platform
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from filelock import FileLock, Timeout

from nlpexp.config import defaults, editions, plan
from nlpexp.config.compose import differences, digest
from nlpexp.config.stored import StoredRun, has_work
from nlpexp.data.splitting.copies import fingerprints
from nlpexp.errors import DataChanged, RunError
from nlpexp.inference.predictions import keep_rows
from nlpexp.io import names
from nlpexp.io.files import read_json, writing
from nlpexp.io.owned import OwnFolder
from nlpexp.runs.installation import version_of
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.training.world import World

FORMAT_VERSION = 1
# The workers of a killed command take a moment to notice and let go.
LOCK_WAIT_SECONDS = 3
PACKAGES = ("nlpexp", "torch", "transformers", "tokenizers", "peft", "datasets", "hydra-core", "numpy")


class RunFolder(OwnFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.config = path / "config.yaml"
        self.environment = path / "environment.json"
        self.history = path / "history.jsonl"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.baselines = path / "baselines.json"
        self.summary = path / "summary.json"
        self.metrics = path / "metrics.json"  # written last: a run that has it is finished

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder's lock, which the system frees if this process dies, and copy the log into it."""
        self._require_room()
        self.claim(self.path / names.LOCK, self.path / "run.log", self.history)
        with writing(self.path):
            try:
                lock = FileLock(self.path / names.LOCK).acquire(timeout=LOCK_WAIT_SECONDS)
            except Timeout:
                raise RunError(
                    f"Another command is training in {self.path}. Wait for it, or set another run_dir."
                ) from None
            handler = logging.FileHandler(self.path / "run.log", encoding="utf-8", errors="backslashreplace")
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        logger = logging.getLogger("nlpexp")
        level = logger.level
        logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
        logger.addHandler(handler)
        try:
            with lock:
                yield
        finally:
            logger.removeHandler(handler)
            logger.setLevel(level)
            handler.close()

    def _require_room(self) -> None:
        with writing(self.path):
            if not self.environment.exists() and has_work(self.path):
                found = next(path for path in (self.model, self.metrics, self.checkpoints) if path.exists())
                raise RunError(f"{found} is not from a run of nlpexp. Set another run_dir.")
            is_run = names.is_run(self.path)
            if not (is_run and self.metrics.exists()):  # a finished run writes nothing
                # A checkpoint that was copied in can be resumed from, and is never deleted.
                self.require_names(name for name in names.RUN if not (is_run and name.startswith("checkpoints/")))
                self.require_names(names.RUN_SINCE_1)

    def is_finished(self, prepared: Prepared) -> bool:
        """Raises RunError if the folder holds anything but this run."""
        self._require_room()
        if has_work(self.path):
            self._require_same(prepared)
        return self.metrics.exists()

    def begin(self, prepared: Prepared, world: World) -> dict[str, Any] | None:
        """Start a run here or check that this is the same one. Returns its metrics if it is finished."""
        if self.is_finished(prepared):
            return read_json(self.metrics)
        self.write_json(self.environment, describe_environment(prepared, world))
        self.write_json(self.path / plan.FILE, prepared.plan.to_json())
        self.write_json(self.path / "data_report.json", prepared.report())
        if (train := prepared.splits["train"]).is_sample:
            drawn = ({"id": record.id, "place": record.place} for record in train.records if not record.context)
            keep_rows(self, self.path / "drawn.jsonl", drawn)
        self._keep_trained_rows(prepared)
        self.write_json(self.path / defaults.FILE, prepared.spec.defaults.files)
        self.write_text(self.config, yaml.safe_dump(prepared.spec.config, allow_unicode=True, sort_keys=False))
        return None

    def note_pause(self, share: str, standing: dict[str, float]) -> None:
        file = self.path / names.PAUSES
        self.write_json(file, (read_json(file) if file.exists() else {}) | {share: standing})

    def _keep_trained_rows(self, prepared: Prepared) -> None:
        """For a later run that starts from this one, to which they are not new."""
        given = (record for record in prepared.splits["train"].records if not record.context)
        prints = fingerprints(map(prepared.task.input_text, given))
        if prepared.trained_before is not None:
            prints = np.append(prints, prepared.trained_before)
        with self.staged(self.path / names.TRAINED_ROWS) as partial, partial.open("wb") as stream:
            np.save(stream, np.unique(prints), allow_pickle=False)

    def changed_data(self, prepared: Prepared) -> list[str]:
        """A phrase for each input that differs from what the stored run had."""
        if not (has_work(self.path) and self.environment.exists()):
            return []
        before, now = read_json(self.environment), _fingerprints(prepared)
        old, new = before.get("data", {}), now["data"]
        changes = [f"the {name} data has changed" for name in old | new if old.get(name) != new.get(name)]
        if before.get("tokenizer") != now["tokenizer"]:
            side_files = [key for key in prepared.task.side_files if getattr(prepared.source, key)]
            changes.append(" or ".join([*(f"dataset.{key}" for key in side_files), "the tokenizer has changed"]))
        return changes

    def _require_same(self, prepared: Prepared) -> None:
        if read_json(self.environment).get("format_version", 0) > FORMAT_VERSION:
            raise RunError(f"{self.path} was written by a newer nlpexp. Upgrade nlpexp, or set another run_dir.")
        if (stored := StoredRun.read(self.path)) is None:
            raise RunError(f"{self.config} is missing or damaged. Restore it, or set another run_dir.")
        changes = [
            f"{key} was {old} and is now {new}"
            for key, (old, new) in differences(stored.essentials, prepared.spec.essentials).items()
            if key not in prepared.data_keys
        ]
        error = RunError if changes else DataChanged
        if changes := changes + self.changed_data(prepared):
            raise error(
                f"{self.path} holds another run: {'; '.join(changes)}. Undo that to resume it, or set another run_dir."
            )


def describe_environment(prepared: Prepared, world: World) -> dict[str, Any]:
    on_gpu = world.device.type == "cuda"
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"python": platform.python_version()} | {name: version_of(name) for name in PACKAGES},
        "commit": _commit(),
        "hardware": {
            "system": platform.platform(),
            "device": torch.cuda.get_device_name(world.device)
            if on_gpu
            else torch.cpu.get_capabilities().get("cpu_name"),
            "cores": os.cpu_count(),
            "threads": torch.get_num_threads(),
            "processes": world.size,
        },
        "model": {"name": prepared.pretrained.name, "revision": prepared.pretrained.commit()},
    } | _fingerprints(prepared)


def _fingerprints(prepared: Prepared) -> dict[str, Any]:
    stages = prepared.spec.stages.items()
    return {
        "tokenizer": prepared.task.processor_digest(),
        "data": {name: split.digest for name, split in prepared.all_data.items()}
        | ({"dev": prepared.folds.digest} if prepared.folds else {})
        | {f"stages.{name}": stage.folder.name for name, stage in stages if editions.number_of(stage.folder) > 1}
        | ({"init_from": prepared.earlier.digest} if prepared.earlier else {})
        | ({"teacher": prepared.teacher.digest} if prepared.teacher else {})
        | {name: digest(content) for name, content in prepared.task.sources().items()},
    }


def _commit() -> str | None:
    """The commit of the working directory's repository, marked if it has changes."""
    try:
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        return subprocess.run(command, capture_output=True, text=True, timeout=10).stdout.strip() or None
    except (OSError, subprocess.TimeoutExpired):
        return None
