"""Runs jobs side by side, each in its own process and on its own devices.

The processes are forked from a server that has done the imports and loaded a tokenizer. The sweep's own process will
not do: it has used thread pools, which do not survive a fork.
"""

import gc
import json
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

from nlpexp.errors import ConfigError, Stopped, WorkerFailed
from nlpexp.io.environment import environment, unless_set
from nlpexp.io.owned import OwnFolder
from nlpexp.launch.base import Launcher, describe_failure, first_failure
from nlpexp.studies.sweep import SweepJob

OUTPUT = "output.log"
MODEL = "NLPEXP_SWEEP_MODEL"  # how the server learns of it
SAFE_FOR_FORKS = {"PYTORCH_NVML_BASED_CUDA_CHECK": "1"}  # asking CUDA itself would spoil it for them
CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()  # on Windows each job does its own imports
SERVER: Any = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")


@contextmanager
def _without_main() -> Iterator[None]:
    """multiprocessing would run the user's script again in each job, and that script starts a sweep."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def warm_up(modules: Sequence[str], model: Mapping[str, Any]) -> None:
    """Start the server, whose imports then run beside the sweep's checks. `model` is a job's config node."""
    if not CAN_FORK:
        return
    from multiprocessing import forkserver

    SERVER.set_forkserver_preload(["nlpexp.studies.server_start", *modules, "nlpexp.studies.server_end"])
    named = json.dumps({key: model.get(key) for key in ("name", "revision", "tokenizer_name")})
    with environment(**unless_set(**SAFE_FOR_FORKS), **{MODEL: named}), _without_main():
        forkserver.ensure_running()


def gpus_needed(launcher: Launcher, available: int) -> int:
    if (needed := launcher.gpus_needed(available)) > available:
        raise ConfigError(f"launcher.nproc={needed}, but {available} GPUs are visible. Lower it.")
    return needed


@dataclass
class Ending:
    job: SweepJob
    error: Exception | None


@dataclass
class _Running:
    job: SweepJob
    process: Any
    account: Any
    gpus: list[str]


class Pool:
    takes_signals = True

    def __init__(self, work: Callable[[SweepJob], None], *, gpus: Sequence[str], parallel: int, threads: int) -> None:
        """`work` is a function that a new process can import. `threads` are shared among the jobs."""
        self._work, self._parallel, self._threads = work, parallel, max(1, threads // parallel)
        self._all, self._free = list(gpus), list(gpus)
        self._running: list[_Running] = []

    def __len__(self) -> int:
        return len(self._running)

    def has_room(self, job: SweepJob | None = None) -> bool:
        needed = gpus_needed(job.launcher, len(self._all)) if job else 0
        return len(self) < self._parallel and needed <= len(self._free)

    def start(self, job: SweepJob) -> None:
        count = gpus_needed(job.launcher, len(self._all))
        gpus, self._free = self._free[:count], self._free[count:]
        variables = SAFE_FOR_FORKS | dict(os.environ) | ({"CUDA_VISIBLE_DEVICES": ",".join(gpus)} if self._all else {})
        output = None
        if self._parallel > 1:  # their progress bars would write over each other
            OwnFolder(job.folder).claim(job.folder / OUTPUT)
            output = str(job.folder / OUTPUT)
        account, sender = SERVER.Pipe(duplex=False)
        process = SERVER.Process(target=_child, args=(self._work, job, variables, self._threads, output, sender))
        with _without_main():
            process.start()
        sender.close()
        self._running.append(_Running(job, process, account, gpus))

    def stop(self, job: SweepJob | None = None) -> None:
        """Ask one job, or all, to save and end."""
        for running in self._running:
            if job in (None, running.job):
                running.process.terminate()

    def wait(self, seconds: float | None = None) -> list[Ending]:
        ready = wait([end for one in self._running for end in (one.account, one.process.sentinel)], seconds)
        endings = []
        for running in [one for one in self._running if one.account in ready or one.process.sentinel in ready]:
            endings.append(Ending(running.job, _outcome(running)))
            self._running.remove(running)
            self._free += running.gpus
        return endings


def _outcome(running: _Running) -> Exception | None:
    try:
        failure = running.account.recv() if running.account.poll() else None
    except EOFError:
        failure = None
    running.process.join()  # its device is free only when it has gone
    running.account.close()
    if failure:
        return first_failure([failure])
    if (code := running.process.exitcode) == -signal.SIGTERM:
        return Stopped(signal.SIGTERM)
    return WorkerFailed(f"Its process ended with {signal.Signals(-code).name if code < 0 else code}.") if code else None


def _end_with_the_sweep() -> None:
    sweep = multiprocessing.parent_process()
    assert sweep is not None
    sweep.join()
    os._exit(1)


def _child(
    work: Callable[[SweepJob], None],
    job: SweepJob,
    variables: dict[str, str],
    threads: int,
    output: str | None,
    sender: Any,
) -> None:
    import torch
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which the exit below would leave for Python to warn of
    gc.freeze()  # a collection would copy every page that the server filled
    gc.enable()
    threading.Thread(target=_end_with_the_sweep, daemon=True).start()
    os.environ.clear()
    os.environ.update(variables)
    torch.set_num_threads(threads)
    if output:
        for descriptor in (1, 2):
            os.dup2(os.open(str(output), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), descriptor)
    try:
        work(job)
    except BaseException as error:
        sender.send(describe_failure(Stopped(signal.SIGINT) if isinstance(error, KeyboardInterrupt) else error))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
