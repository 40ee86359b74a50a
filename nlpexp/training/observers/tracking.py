"""A tracker's calls run in a thread of their own, so that one that fails or hangs costs the run nothing."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from nlpexp.training.observers.base import HistoryRow, Observer
from nlpexp.training.observers.loggers import Logger

log = logging.getLogger(__name__)

PATIENCE = 30  # seconds, at the end of a run, for what the tracker has not taken yet


class Apart(Observer):
    def __init__(self, logger: Logger) -> None:
        self._logger, self._name = logger, type(logger).__name__
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def open(self, folder: Path, config: dict[str, Any], step: int, total: int) -> None:
        opening = partial(self._logger.open, folder, config, step, total)
        self._thread = threading.Thread(target=self._work, args=(opening,), daemon=True)
        self._thread.start()

    def record(self, row: HistoryRow) -> None:
        self._calls.put(partial(self._logger.record, row))

    def conclude(self, metrics: dict[str, dict[str, float]]) -> None:
        self._calls.put(partial(self._logger.conclude, metrics))

    def close(self) -> None:
        if self._thread is None:
            self._attempt(self._logger.close)
            return
        self._calls.put(None)
        self._thread.join(PATIENCE)
        if self._thread.is_alive():
            log.warning("%s did not finish in %g seconds, and lacks rows. history.jsonl has all.", self._name, PATIENCE)

    def _work(self, opening: Callable[[], None]) -> None:
        is_open = self._attempt(opening)
        while call := self._calls.get():
            # After a failed write the next is still tried: the fault may have passed.
            if is_open and self._attempt(call) and self._calls.empty():
                self._attempt(self._logger.flush)
        self._attempt(self._logger.close)

    def _attempt(self, call: Callable[[], None]) -> bool:
        try:
            call()
        except Exception as error:  # clients, databases and networks each raise their own
            if not self._has_warned:
                log.warning("%s failed: %.300r. The run goes on, and history.jsonl has every row.", self._name, error)
            self._has_warned = True
            return False
        return True


def guarded(observer: Observer) -> Observer:
    """An observer that is no `Logger` is told in the loop's own thread, and may stop the run by raising."""
    return Apart(observer) if isinstance(observer, Logger) else observer
