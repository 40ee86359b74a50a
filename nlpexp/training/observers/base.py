"""Who hears of a run's progress: the history file, the progress bar and the loggers. Only the main process tells."""

import json
import logging
import os
from pathlib import Path
from typing import Any

from nlpexp.io.files import writing

log = logging.getLogger(__name__)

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


def _step_of(line: bytes) -> int | None:
    try:
        return int(json.loads(line)["step"]) if line.endswith(b"\n") else None
    except (ValueError, KeyError, TypeError):
        return None


class History:
    """`history.jsonl`. A checkpoint notes its length, and resuming cuts it back to that."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def cut(self, size: int, step: int) -> None:
        """To the whole rows within `size` bytes. The weights do not depend on it, so a loss is only a warning."""
        kept = last = 0
        with writing(self.path), self.path.open("a+b") as stream:
            stream.seek(0)
            for line in stream:
                if kept + len(line) > size or (row_step := _step_of(line)) is None or row_step > step:
                    break
                kept, last = kept + len(line), row_step
            stream.truncate(kept)
        if kept < size:
            log.warning(
                "%s is cut short or damaged after update %d, and lacks the rows up to %d", self.path, last, step
            )

    def append(self, row: HistoryRow) -> None:
        with writing(self.path), self.path.open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(row, ensure_ascii=False) + "\n")

    def secure(self) -> int:
        """Put it on disk, and return its length."""
        with writing(self.path), self.path.open("ab") as stream:
            os.fsync(stream.fileno())
            return stream.tell()
