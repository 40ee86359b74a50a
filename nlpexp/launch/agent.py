"""The process that starts a node's workers passes on the signals that it gets."""

import logging
import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from nlpexp.launch.base import ENDING_SIGNALS

STOP_SECONDS = 120  # for the workers to write a checkpoint
ASKING = (signal.SIGTERM, signal.SIGINT)
LEFT_TO_TORCH = ",".join(number.name for number in ENDING_SIGNALS if number not in ASKING)


def announce_worker(folder: Path) -> None:
    (folder / f"worker-{os.getpid()}").touch()


class Relay:
    """torch's own agent would kill the workers 30 seconds after a signal, which is too soon for a large checkpoint."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.signum = folder, 0
        self._deadline = threading.Timer(STOP_SECONDS, lambda: self._send(signal.SIGKILL))
        self._deadline.daemon = True

    def _send(self, number: int) -> int:
        workers = [int(file.name.partition("-")[2]) for file in self.folder.glob("worker-*")]
        for worker in workers:
            with suppress(ProcessLookupError):
                os.kill(worker, number)
        return len(workers)

    def _note(self, signum: int, _frame: object) -> None:
        from torch.distributed.elastic.multiprocessing.api import SignalException

        is_first, self.signum = not self.signum, signum
        if is_first and self._send(signal.SIGTERM):
            self._deadline.start()
        elif is_first or signum == signal.SIGINT:  # no worker has anything to save yet, or a second Ctrl-C
            self._send(signal.SIGKILL)
            raise SignalException("Stopped", signal.Signals(signum))

    @contextmanager
    def active(self) -> Iterator["Relay"]:
        """torch's agent takes over signals for good, and its account of a failure is about elastic, not the cause."""
        with ExitStack() as undo:
            undo.callback(self._deadline.cancel)
            for number in ENDING_SIGNALS:
                undo.callback(signal.signal, number, signal.getsignal(number))
            for number in ASKING:
                signal.signal(number, self._note)
            for name in list(logging.root.manager.loggerDict):
                if name.startswith(("torch.distributed.elastic", "torch.distributed.launcher")):
                    undo.callback((logger := logging.getLogger(name)).setLevel, logger.level)
                    logger.setLevel(logging.CRITICAL)
            yield self
