"""One run, under its launcher."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from pydantic import TypeAdapter

from nlpexp.config import editions
from nlpexp.config.hydra_keys import FOR_SWEEPS
from nlpexp.config.spec import RunSpec
from nlpexp.config.stages import PREFIX, STAGES
from nlpexp.config.stored import has_work
from nlpexp.errors import UserError
from nlpexp.io.files import writing
from nlpexp.launch.jobs import Frontend, Work, launch
from nlpexp.runs import unused_keys
from nlpexp.runs.outcome import Outcome

if TYPE_CHECKING:
    from nlpexp.runs.preparation.prepared import Prepared
    from nlpexp.runs.reading import OnRead
    from nlpexp.training.engines.base import EngineFactory
    from nlpexp.training.world import World

log = logging.getLogger(__name__)


@dataclass(kw_only=True)
class Training(Work[Outcome | None]):
    spec: RunSpec

    def do(self, world: "World", engine: "EngineFactory", frontend: Frontend) -> Outcome | None:
        from nlpexp.runs.training import train  # late: a process that only starts workers need not wait for it

        with self.spec.ambience.applied():
            return train(self.spec, world, engine, frontend.observers())

    def start(self, frontend: Frontend, forked_worker: Callable[[str], None] | None = None) -> Outcome | None:
        for stage in self.spec.stages.values():
            if not stage.is_finished:
                log.info("First %s", stage.folder)
                Training(spec=stage).start(frontend, forked_worker)
        result = launch(self, self.spec.config["launcher"], frontend, self.spec.folder, forked_worker)
        return None if result is None else TypeAdapter(Outcome).validate_python(result)


def warn_of_idle_keys(spec: RunSpec, sweep: object | None = None) -> None:
    """Those of the nodes that only this layer and those above it build."""
    reasons = unused_keys.of_node("launcher", spec.build("launcher")) | unused_keys.of_node("sweep", sweep)
    if sweep is None:
        unasked = (key for key in spec.chosen if key.startswith(f"{STAGES}.") and key.split(".")[1] not in spec.stages)
        reasons |= dict.fromkeys(unasked, "neither model.name, init_from nor teacher is that stage")
        reasons |= {key: "it is for -m" for key in spec.chosen if key.startswith(("sweep.", *FOR_SWEEPS))}
    else:
        reasons |= {"hydra.run.dir": "a sweep's folder is hydra.sweep.dir"}
    for sentence in unused_keys.told(spec, reasons):
        log.warning("%s", sentence)


def check(spec: RunSpec, on_read: "OnRead | None" = None, *, will_train: bool = False) -> "Prepared":
    """All that can be wrong before weights load. Until a stage has run, its own base model stands in for it.

    With `will_train`, a stage whose data has changed gets a new folder.
    """
    from nlpexp.runs.folder import RunFolder
    from nlpexp.runs.parent import require_base
    from nlpexp.runs.preparation.steps import prepare

    for name, stage in spec.stages.items():
        try:
            prepared, folder = check(stage, will_train=will_train), RunFolder(stage.folder)
            is_outdated = folder.changed_data(prepared)
            is_finished = not is_outdated and folder.is_finished(prepared)
            if is_outdated and will_train:
                with writing(stage.folder):
                    editions.after(stage.folder).mkdir(exist_ok=True)
        except UserError as error:
            raise type(error)(f"{STAGES}.{name}: {error}") from error
        if spec.model_stage == name:
            require_base(f"model.name={PREFIX}{name}", prepared.task, prepared.adapter)
        if not is_finished:
            spec = spec.before_stage(name, prepared.pretrained.name)
    with spec.ambience.applied():
        prepared = prepare(spec, on_read)
    spec.build("launcher")
    return prepared


def has_other_data(spec: RunSpec) -> bool:
    """Whether its folder holds a run on data that has changed since."""
    if not has_work(spec.folder):
        return False
    from nlpexp.runs.folder import RunFolder

    return bool(RunFolder(spec.folder).changed_data(check(spec, will_train=True)))


def train(spec: RunSpec, frontend: Frontend | None = None) -> Outcome | None:
    """None on a node or process other than the job's first."""
    warn_of_idle_keys(spec)
    if spec.build("launcher").queues or spec.stages:  # a mistake should not wait for those to be found
        check(spec, will_train=True)
    return Training(spec=spec).start(frontend or Frontend())
