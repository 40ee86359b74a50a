"""Hands a sweep's jobs to someone else's Hydra launcher, such as joblib's. It has the methods of `Pool`."""

from collections.abc import Callable
from contextlib import chdir, nullcontext
from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import TaskFunction
from omegaconf import DictConfig

from nlpexp.config.overrides import as_text, key_of
from nlpexp.config.spec import RunSpec
from nlpexp.errors import Stopped, UserError, WorkerFailed
from nlpexp.launch.base import describe_failure
from nlpexp.launch.hydra_job import dev_score, make_room
from nlpexp.launch.jobs import Frontend
from nlpexp.launch.training import Training
from nlpexp.studies.pool import Ending
from nlpexp.studies.sweep import SweepJob


def train_here(spec: RunSpec, frontend: type[Frontend]) -> float | None:
    """In a process that the launcher chose."""
    with (shown := frontend()).take_over():
        if outcome := Training(spec=spec).start(shown):
            shown.conclude(outcome)
    return dev_score(spec.folder)


def _job(specs: dict[str, RunSpec], frontend: type[Frontend], home: Path, _config: DictConfig) -> float | None:
    spec = specs[HydraConfig.get().sweep.subdir]
    # A launcher's workers may outlive a change of directory.
    with nullcontext() if HydraConfig.get().job.chdir else chdir(home):
        return train_here(spec, frontend)


class Batches:
    takes_signals = False

    def __init__(self, launcher_for: Callable[[TaskFunction], Launcher], frontend: Frontend, size: int) -> None:
        self._launcher_for, self._frontend, self._size = launcher_for, type(frontend), size
        self._waiting: list[SweepJob] = []
        self._launched = 0

    def __len__(self) -> int:
        return len(self._waiting)

    def has_room(self, job: SweepJob | None = None) -> bool:
        return len(self) < self._size

    def start(self, job: SweepJob) -> None:
        self._waiting.append(job)

    def stop(self, job: SweepJob | None = None) -> None:
        """Nothing runs between two calls of `wait`."""

    def wait(self, seconds: float | None = None) -> list[Ending]:
        jobs, self._waiting = self._waiting, []
        specs = {job.name: job.spec for job in jobs}
        launcher = self._launcher_for(partial(_job, specs, self._frontend, Path.cwd()))
        results = launcher.launch(list(map(_overrides, jobs)), initial_job_idx=self._launched)
        self._launched += len(jobs)
        failures = [None if result.status == JobStatus.COMPLETED else result._return_value for result in results]
        return [Ending(job, error and _told(error)) for job, error in zip(jobs, failures, strict=True)]


def _overrides(job: SweepJob) -> list[str]:
    assert job.composed is not None
    overrides = [item for item in job.composed.overrides if not key_of(item).startswith(("hydra.", "hydra/"))]
    may_write = make_room(job.folder, job.composed.whole.hydra.output_subdir)
    return [*overrides, f"hydra.sweep.subdir={as_text(job.name)}", *([] if may_write else ["hydra.output_subdir=null"])]


def _told(error: Exception) -> Exception:
    is_known = isinstance(error, UserError | Stopped | WorkerFailed)
    return error if is_known else WorkerFailed(*describe_failure(error)["arguments"])
