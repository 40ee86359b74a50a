"""Real processes. Most are forked from a server that has done the imports, which take longer than a tiny run."""

import gc
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import forkserver
from multiprocessing.connection import wait
from pathlib import Path

import psutil

from nlpexp.cli.main import run
from nlpexp.io.environment import environment
from tests.support.commands import Result

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
TIMEOUT = 300

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(["tests.support.warm"])


def start_server():
    """A process has one fork server. It should be this one, which has done more than a sweep's."""
    with environment(PYTHONPATH=str(ROOT)):  # it does not get this process's sys.path
        forkserver.ensure_running()


@dataclass
class Signal:
    """The first process signals itself at its `count`th operation on a path that holds `path`, `delay` seconds on."""

    path: str
    count: int = 1
    delay: float = 0.0
    number: int = signal.SIGKILL

    def __call__(self):
        def send():
            os.kill(os.getpid(), self.number)

        def hook(event, arguments):
            if event in ("open", "os.rename", "os.mkdir", "shutil.rmtree") and self.path in str(arguments[0]):
                self.count -= 1
                if self.count == 0:
                    threading.Timer(self.delay, send).start() if self.delay else send()

        if os.environ.get("RANK", "0") == "0":
            sys.addaudithook(hook)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _child(arguments, variables, log, before):
    gc.freeze()
    os.environ.update(variables)
    for descriptor, suffix in ((1, "out"), (2, "err")):
        os.dup2(os.open(f"{log}.{suffix}", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    if before:
        before()
    status = run(arguments)
    sys.stdout.flush()
    os._exit(status)


def in_own_process(function, *arguments):
    """Its result, for a function that changes the process for good."""
    with SERVER.Pool(1) as pool:
        return pool.apply_async(function, arguments).get(TIMEOUT)


def forked(*arguments, nproc=1, before=None):
    """A command in fresh processes, with the variables that torchrun sets. `before` runs first in each."""
    shared = {"WORLD_SIZE": nproc, "LOCAL_WORLD_SIZE": nproc, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    with tempfile.TemporaryDirectory() as folder:
        children = []
        for rank in range(nproc):
            variables = shared | {"RANK": rank, "LOCAL_RANK": rank} if nproc > 1 else {}
            job = ([*map(str, arguments)], {k: str(v) for k, v in variables.items()}, f"{folder}/log", before)
            children.append(SERVER.Process(target=_child, args=job))
            children[-1].start()
        status, running = 0, list(children)
        try:
            while running and not status:
                ended = wait([child.sentinel for child in running], TIMEOUT)
                assert ended, f"timed out: {Path(folder, 'log.err').read_text()}"
                for child in [child for child in running if child.sentinel in ended]:
                    child.join()
                    running.remove(child)
                    status = status or child.exitcode
            children[0].join(10)  # its own account counts, where its peers only lost it
            status = children[0].exitcode or status
        finally:
            for child in running:
                child.kill()
                child.join()
        return Result(status, *(Path(folder, f"log.{suffix}").read_text() for suffix in ("out", "err")))


class Program:
    """A command as a user types it, in its own session."""

    def __init__(self, *command, **variables):
        self.output = tempfile.TemporaryFile("w+")  # noqa: SIM115
        variables = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | variables
        self.process = subprocess.Popen(
            [*map(str, command)], stdout=self.output, stderr=subprocess.STDOUT, env=variables, start_new_session=True
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.output.close()

    @property
    def text(self):
        return os.pread(self.output.fileno(), 2**24, 0).decode()

    def finish(self, status=0):
        assert self.process.wait(TIMEOUT) == status, self.text
        return self.text

    def wait_for_update(self, history, count=1):
        def reached():
            assert self.process.poll() is None, self.text
            return Path(history).exists() and Path(history).read_text().count('"lr"') >= count

        wait_until(reached)


def train_py(*arguments, **variables):
    return Program(sys.executable, ROOT / "train.py", *arguments, **variables)


def wait_until(condition, seconds=TIMEOUT):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def family(program):
    return psutil.Process(program.process.pid).children(recursive=True)


def assert_all_end(processes):
    def ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    assert processes
    wait_until(lambda: all(map(ended, processes)), seconds=20)
