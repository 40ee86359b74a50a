"""SIGTERM and Ctrl-C ask for a checkpoint and a clean stop."""

import signal
import threading
from types import FrameType
from typing import Any

from nlpexp.errors import Stopped
from nlpexp.training.world import World


class StopRequests:
    """While active, notes the signal instead of dying. A second Ctrl-C stops at once."""

    def __init__(self, world: World) -> None:
        self._world, self._signum = world, 0
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in (signal.SIGTERM, signal.SIGINT)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, signum: int, _frame: FrameType | None) -> None:
        if self._signum and signum == signal.SIGINT:
            raise KeyboardInterrupt
        self._signum = signum

    def check(self) -> None:
        """Raise Stopped on all processes if any has been asked to stop."""
        asked, interrupted = self._world.sum([bool(self._signum), self._signum == signal.SIGINT])
        if asked:
            raise Stopped(signal.SIGINT if interrupted else signal.SIGTERM)
