"""Hands typed work to a launcher, and takes its result back."""

import json
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from nlpexp.config import nodes
from nlpexp.launch.base import Job
from nlpexp.runs.outcome import Outcome
from nlpexp.training.observers.base import Observer

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World

T = TypeVar("T")


class Frontend:
    """How the caller shows a job. This one shows nothing. Each new process makes its own, from the class alone."""

    def take_over(self) -> AbstractContextManager[None]:
        """Set up a process that was started for the job."""
        return nullcontext()

    def observers(self) -> list[Observer]:
        return []

    def conclude(self, outcome: Outcome) -> None:
        """One job of a sweep has ended, in this process."""


@dataclass(kw_only=True)
class Work(ABC, Generic[T]):
    """Its fields travel to the workers as JSON, and its result back."""

    @abstractmethod
    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> T:
        """On each process. The first one's result counts."""


def launch(
    work: Work[Any],
    launcher: dict[str, Any],
    frontend: Frontend,
    folder: Path = Path(),
    forked_worker: Callable[[str], None] | None = None,
) -> Any:
    """`launcher` is that config node. The result is JSON, or None where another node or process of the job has it."""

    def run(world: "World", engine: "EngineFactory") -> Any:
        result: Any = work.do(world, engine, frontend)
        return json.loads(json.dumps(result, default=_plain)) if world.is_main else None

    payload = {"work": _path(work), "fields": asdict(work), "frontend": _path(frontend)}
    job = Job(
        run=run,
        payload=payload | {"launcher": launcher, "path": sys.path},
        worker=[sys.executable, "-P", "-m", "nlpexp.launch.worker"],
        folder=folder,
        forked_worker=forked_worker,
    )
    return nodes.build({"launcher": launcher}, "launcher").submit(job)()


def _path(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def _plain(value: Any) -> Any:
    return asdict(value) if is_dataclass(value) else str(value) if isinstance(value, Path) else float(value)  # type: ignore[arg-type]
