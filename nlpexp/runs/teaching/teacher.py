"""The model that `teacher` names. Its weights are loaded only to answer what the cache lacks."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from nlpexp.config.compose import digest
from nlpexp.data.cache import Example, Examples, cached
from nlpexp.data.code import code_digest
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.sources import Source
from nlpexp.errors import ConfigError, UserError
from nlpexp.inference.predictor import CHUNK, Predictor
from nlpexp.inference.ready_made import open_model
from nlpexp.inference.saved import SavedModel
from nlpexp.io import names
from nlpexp.runs.continuing import rows_that_trained
from nlpexp.tasks.base import Task, overrides
from nlpexp.tasks.protocols import Guessing
from nlpexp.training.inference import NOTE
from nlpexp.training.world import World

log = logging.getLogger(__name__)

WEIGHT_FILES = ("*.safetensors", "model.onnx*", "pytorch_model*.bin")


def takes_teachers(task: Task) -> bool:
    return isinstance(task, Guessing) and overrides(task, Guessing.taught)


@dataclass
class Teacher:
    name: Path
    saved: SavedModel

    @classmethod
    def open(cls, name: Path, task: Task) -> "Teacher":
        if not takes_teachers(task):
            raise ConfigError(f"task={task.name} cannot learn from a teacher; classifiers and taggers can. Drop it.")
        try:
            saved = open_model(name)
        except UserError as error:
            raise ConfigError(f"teacher: {error}") from error
        if saved.task.name != task.name:
            raise ConfigError(f"teacher={name} has task={saved.task.name}, and this run task={task.name}. Drop one.")
        cast(Guessing, task).teacher = saved.task
        return cls(name, saved)

    @cached_property
    def digest(self) -> str:
        """Of all that its answers depend on."""
        task, is_of_hub = self.saved.task, not self.saved.folder.is_dir()
        parts = [task.state(), task.pretrained.commit() if is_of_hub else self.saved.manifest.get("task")]
        for file in sorted(file for pattern in WEIGHT_FILES for file in self.saved.folder.glob(pattern)):
            with file.open("rb") as stream:
                parts.append(hashlib.file_digest(stream, "sha256").hexdigest())
        return digest(parts)

    def trained_rows(self, task: Task, source: Source) -> np.ndarray | None:
        """Their fingerprints. An export that lies in its run's folder has that run's."""
        places = (self.name, *self.name.parents)
        if run := next((place for place in places[:3] if names.is_run(place)), None):
            return rows_that_trained(run, task, source)
        log.warning("The rows that trained %s are not known. Any of them in this data will flatter scores", self.name)
        return None

    def labelled(self, records: Sequence[Record]) -> list[Record]:
        """In fp32 on a CPU, so that any machine gives these records the same answers."""
        task: Any = self.saved.task
        rows = Predictor(self.saved, World(torch.device("cpu"))).decode(records, Findings())
        return list(map(task.with_answer, records, rows))

    def answers(self, records: Sequence[Record], cache_dir: Path, device: torch.device) -> list[Example]:
        """`Guessing.soft_answer` for each record."""
        task = self.saved.task
        inputs = [task.as_row(record) | {"id": None} for record in records]
        key = digest([self.digest, code_digest(type(task)), str(self.saved.dtype("auto", device)), inputs])
        stored: Examples = cached(cache_dir, key[:32], lambda _: self._ask(records, device), Findings())
        return stored.take(range(len(stored)))

    def _ask(self, records: Sequence[Record], device: torch.device) -> Iterator[Example]:
        predictor, task = Predictor.on(device, self.saved), self.saved.task
        assert isinstance(task, Guessing)
        predictor.inference = replace(predictor.inference, note=task.soft_answer)
        for start in range(0, len(records), CHUNK):
            log.info("The teacher answers texts: %s of %s are left", f"{len(records) - start:,}", f"{len(records):,}")
            for number, row in enumerate(predictor.decode(records[start : start + CHUNK], Findings()), start):
                yield row[NOTE] | {"record": number, "length": 0}
