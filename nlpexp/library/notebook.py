"""How a job shows itself to a Python caller, whose process is left as it is."""

import logging
import sys
import time
from contextlib import AbstractContextManager
from html import escape
from typing import Any

from nlpexp.cli.console import show_log
from nlpexp.cli.progress import ProgressBar
from nlpexp.launch.jobs import Frontend
from nlpexp.runs.outcome import Outcome
from nlpexp.training.observers.base import Observer

log = logging.getLogger(__name__)

SECONDS_BETWEEN_DRAWS = 0.25


def _in_kernel() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class CellProgress(ProgressBar):
    """One bar that is redrawn in place. It needs no widget, so a saved notebook keeps it."""

    _handle: Any = None
    _drawn = 0.0

    def show(self, step: int, text: str) -> None:
        from IPython.display import HTML, display

        if time.monotonic() - self._drawn < SECONDS_BETWEEN_DRAWS and step < self._total:
            return
        self._drawn = time.monotonic()
        bar = HTML(f'<progress value="{step}" max="{self._total}"></progress> <code>{escape(text)}</code>')
        if self._handle:
            self._handle.update(bar)
        else:
            self._handle = display(bar, display_id=True)


class Caller(Frontend):
    def take_over(self) -> AbstractContextManager[None]:
        return show_log()

    def observers(self) -> list[Observer]:
        return [CellProgress() if _in_kernel() else ProgressBar()]

    def conclude(self, outcome: Outcome) -> None:
        if outcome.was_finished:
            log.info("%s is already finished", outcome.folder)
        for sentence in outcome.conclusions:
            log.info("%s", sentence)
        for sentence in outcome.cautions:
            log.warning("%s", sentence)
