"""The Launcher protocol, and how a job, its result and its failure travel between processes."""

import json
import os
import signal
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from nlpexp import errors
from nlpexp.errors import Stopped, UserError, WorkerFailed

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World

Device = Literal["auto", "cpu", "cuda", "mps"]
# Windows has only the first two.
ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT") if hasattr(signal, name)]


@dataclass
class Job:
    run: Callable[["World", "EngineFactory"], Any]
    """The work of one process. The first returns the job's result as JSON, and the others None."""
    payload: dict[str, Any]
    """The job as JSON, with the launcher's node under `launcher`. Workers get it as a file, never as arguments."""
    worker: Sequence[str]
    """A command that takes that file and launches the job in its own process."""
    folder: Path = Path()
    """Where a launcher may keep its logs."""
    forked_worker: Callable[[str], None] | None = None
    """`worker` as a function, if this process has done the imports and nothing that a fork would break."""


def job_command(worker: Sequence[str], payload: dict[str, Any], scratch: Path) -> list[str]:
    (scratch / "job.json").write_text(json.dumps(payload | {"parent": os.getpid()}))
    return [*worker, str(scratch / "job.json")]


@dataclass(kw_only=True)
class Launcher(ABC):
    """These classes are the `launcher` config node."""

    queues: ClassVar[bool] = False
    """The job runs elsewhere and later, so it is checked first and its output is not seen here."""

    @abstractmethod
    def launch(self, job: Job) -> Any:
        """Run the job to its end, or raise its failure. Returns its result, unless another node or process has that."""

    def gpus_needed(self, available: int) -> int:
        """Of this machine's, while a job runs."""
        if getattr(self, "device", None) == "cpu" or not available:
            return 0
        return getattr(self, "nproc", None) or available

    def submit(self, job: Job) -> Callable[[], Any]:
        """Queue the job, if this launcher has a queue. Calling the result sees the job to its end."""
        return lambda: self.launch(job)


def leave_result(folder: Path, result: Any) -> None:
    if result is not None:
        (folder / "result.json").write_text(json.dumps(result))


def left_result(folder: Path) -> Any:
    return json.loads((folder / "result.json").read_text()) if (folder / "result.json").exists() else None


def describe_failure(error: BaseException) -> dict[str, Any]:
    if isinstance(error, Stopped | UserError | WorkerFailed):
        return {"kind": type(error).__name__, "arguments": list(error.args), "time": time.time()}
    text = f"Worker {os.environ.get('RANK', 0)} failed:\n{''.join(traceback.format_exception(error)).rstrip()}"
    return {"kind": WorkerFailed.__name__, "arguments": [text], "time": time.time()}


def leave_failure(folder: Path, error: BaseException) -> None:
    partial = folder / f"{os.getpid()}.partial"
    partial.write_text(json.dumps(describe_failure(error)))
    partial.replace(folder / f"failure-{os.getpid()}.json")


def left_failures(folder: Path) -> list[dict[str, Any]]:
    return [json.loads(file.read_text()) for file in folder.glob("failure-*.json")]


def first_failure(failures: Sequence[dict[str, Any]]) -> Exception | None:
    """The cause among several: later ones are the other workers losing their peer, or being told to stop."""
    if not failures:
        return None
    first = min(failures, key=lambda failure: (failure["kind"] == Stopped.__name__, failure["time"]))
    return getattr(errors, first["kind"], UserError)(*first["arguments"])
