"""One run, under its launcher."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nlpexp.launch.base import Launcher
from nlpexp.launch.jobs import Frontend, Work, launch
from nlpexp.runs import idle
from nlpexp.runs.hydra_keys import FOR_SWEEPS
from nlpexp.runs.outcome import Outcome
from nlpexp.runs.spec import RunSpec

if TYPE_CHECKING:
    from nlpexp.runs.preparation import Prepared
    from nlpexp.runs.reading import OnRead
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Training(Work[Outcome]):
    result = Outcome

    spec: RunSpec

    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> Outcome:
        from nlpexp.runs.training import train  # late: a process that only starts workers need not wait for it

        with self.spec.ambience.applied():
            return train(self.spec, world, engine, frontend.observers())

    def start(self, frontend: Frontend, forked_worker: Callable[[str], None] | None = None) -> Outcome | None:
        return launch(
            self, self.spec.config["launcher"], frontend, folder=self.spec.folder, forked_worker=forked_worker
        )


def warn_of_idle_keys(spec: RunSpec, sweep: object | None = None) -> None:
    """Those of the nodes that only this layer and those above it build."""
    reasons = idle.of_node("launcher", launcher_of(spec)) | idle.of_node("sweep", sweep)
    if sweep is None:
        reasons |= {key: "it is for -m" for key in spec.chosen if key.startswith(("sweep.", *FOR_SWEEPS))}
    else:
        reasons |= {"hydra.run.dir": "a sweep's folder is hydra.sweep.dir"}
    for sentence in idle.told(spec, reasons):
        log.warning("%s", sentence)


def launcher_of(spec: RunSpec) -> Launcher:
    return spec.build("launcher")


def check(spec: RunSpec, on_read: "OnRead | None" = None) -> "Prepared":
    """All that can be wrong before weights load."""
    from nlpexp.runs.preparation import prepare

    with spec.ambience.applied():
        prepared = prepare(spec, on_read)
    launcher_of(spec)
    return prepared


def train(spec: RunSpec, frontend: Frontend | None = None) -> Outcome | None:
    """None on a node or process other than the job's first."""
    warn_of_idle_keys(spec)
    if launcher_of(spec).queues:  # a mistake should not wait in the queue to be found
        check(spec)
    return Training(spec=spec).start(frontend or Frontend())
