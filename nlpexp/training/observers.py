"""Who hears of a run's progress: the history file, the progress bar and the loggers. Only the main process tells."""

import json
import os
from pathlib import Path
from typing import Any

from nlpexp.data.files import writing
from nlpexp.errors import RunError

HistoryRow = dict[str, Any]


class Observer:
    """Does nothing, and is therefore also `logger=none`."""

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        """Training starts, or resumes after `step` updates."""

    def record(self, row: HistoryRow) -> None:
        """An update has ended (the row has `lr`), or an evaluation."""

    def conclude(self, metrics: dict[str, dict[str, float]]) -> None:
        """The saved model has been scored."""

    def close(self) -> None:
        """Always called, also after a failure or a failed `open`."""


class History:
    """`history.jsonl`. A checkpoint notes its length, and resuming cuts it back to that."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def cut(self, size: int) -> None:
        with writing(self.path), self.path.open("ab") as stream:
            if stream.tell() < size:
                raise RunError(f"{self.path} is shorter than its checkpoint says. Restore it, or use another run_dir.")
            stream.truncate(size)

    def append(self, row: HistoryRow) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row, ensure_ascii=False) + "\n")

    def secure(self) -> int:
        """Put it on disk, and return its length."""
        with writing(self.path), self.path.open("ab") as stream:
            os.fsync(stream.fileno())
            return stream.tell()
