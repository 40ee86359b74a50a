"""The program that launchers start. It takes a job file, and leaves the result or the failure beside it."""

import json
import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

from hydra.utils import get_class
from pydantic import TypeAdapter

from nlpexp.errors import Stopped, exit_status
from nlpexp.launch.agent import announce_worker
from nlpexp.launch.base import ENDING_SIGNALS, leave_failure, leave_result
from nlpexp.launch.jobs import launch


def _end_with(parent: int) -> None:
    """A launcher that is killed outright cannot stop its workers, so they watch it."""
    while os.getppid() == parent:
        time.sleep(0.1)
    os._exit(1)


def main(file: Path) -> None:
    job = json.loads(file.read_text())
    announce_worker(file.parent)
    threading.Thread(target=_end_with, args=(job["parent"],), daemon=True).start()
    sys.path[:] = job["path"]  # a user's own task must be found here as it was there
    try:
        with (frontend := get_class(job["frontend"])()).take_over():
            work: Any = TypeAdapter(get_class(job["work"])).validate_python(job["fields"])
            leave_result(file.parent, launch(work, job["launcher"], frontend))
    except BaseException as error:
        leave_failure(file.parent, Stopped(2) if isinstance(error, KeyboardInterrupt) else error)
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status(error))  # an orderly exit would wait for peers that are waiting for this process


def forked(file: str) -> None:
    """The same in a fork of the launcher, whose signal handlers, log and thread count must not carry over."""
    import torch

    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    logging.getLogger("nlpexp").handlers.clear()
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))
    main(Path(file))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
