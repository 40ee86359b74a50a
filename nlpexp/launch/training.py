"""One run, under its launcher."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nlpexp.launch.base import Launcher
from nlpexp.launch.jobs import Frontend, Work, launch
from nlpexp.runs.outcome import Outcome
from nlpexp.runs.spec import RunSpec

if TYPE_CHECKING:
    from nlpexp.runs.preparation import Prepared
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World


@dataclass(kw_only=True)
class Training(Work[Outcome]):
    result = Outcome

    spec: RunSpec

    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> Outcome:
        from nlpexp.runs.training import train  # late: a process that only starts workers need not wait for it

        return train(self.spec, world, engine, frontend.observers())

    def start(self, frontend: Frontend, forked_worker: Callable[[str], None] | None = None) -> Outcome | None:
        return launch(
            self, self.spec.config["launcher"], frontend, folder=self.spec.folder, forked_worker=forked_worker
        )


def launcher_of(spec: RunSpec) -> Launcher:
    return spec.build("launcher")


def check(spec: RunSpec) -> "Prepared":
    """All that can be wrong before weights load."""
    from nlpexp.runs.preparation import prepare

    prepared = prepare(spec)
    launcher_of(spec)
    return prepared


def train(spec: RunSpec, frontend: Frontend | None = None) -> Outcome | None:
    """None on a node or process other than the job's first."""
    if launcher_of(spec).queues:  # a mistake should not wait in the queue to be found
        check(spec)
    return Training(spec=spec).start(frontend or Frontend())
