"""The progress bar: loss, speed and time left. Without a terminal it is a line now and then."""

import logging
import time
from collections import deque
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich.progress import BarColumn, Progress, TextColumn

from nlpexp.cli.console import err
from nlpexp.training.observers.base import HistoryRow, Observer

log = logging.getLogger(__name__)

RECENT = 50
SECONDS_BETWEEN_LINES = 30


class ProgressBar(Observer):
    def __init__(self) -> None:
        self._recent: deque[HistoryRow] = deque(maxlen=RECENT)
        self._bar = Progress(BarColumn(24), TextColumn("{task.description}"), console=err, disable=not err.is_terminal)

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        self._total, self._last_line = total, 0.0
        self._task = self._bar.add_task("", total=total, completed=step)
        self._bar.start()

    def record(self, row: HistoryRow) -> None:
        if "lr" not in row:
            log.info("update %d, dev: %s", row["step"], "  ".join(f"{k} {v:.4f}" for k, v in row["dev"].items()))
            return
        self._recent.append(row)
        loss, tokens, seconds = (
            sum(r[key] for r in self._recent) / len(self._recent) for key in ("loss", "tokens", "seconds")
        )
        left = timedelta(seconds=round(min(seconds * (self._total - row["step"]), 1e12)))
        text = f"{row['step']}/{self._total}  loss {loss:.4f}  {tokens / max(seconds, 1e-4):,.0f} tokens/s  {left} left"
        self.show(row["step"], text)

    def show(self, step: int, text: str) -> None:
        self._bar.update(self._task, completed=step, description=text)
        if not err.is_terminal and (time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES or step == self._total):
            self._last_line = time.monotonic()
            err.print(text)

    def conclude(self, metrics: dict[str, dict[str, float]]) -> None:
        self.close()

    def close(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()
