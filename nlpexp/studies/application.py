"""The Hydra application.

A command is composed and checked first, so that a mistake gets nlpexp's short message. Hydra then runs it.
"""

import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import chdir, nullcontext, redirect_stderr
from contextvars import ContextVar
from datetime import datetime
from functools import partial
from typing import IO, Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from omegaconf import DictConfig

from nlpexp.config import editions, nodes
from nlpexp.config.files import PRIMARY, VERSION_BASE, ConfigFiles, Files, isolated_hydra
from nlpexp.config.hydra_keys import sweeper_params
from nlpexp.config.overrides import as_text, key_of, quote
from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import Command, has_work, meant_by
from nlpexp.errors import ConfigError, DataChanged, UserError
from nlpexp.io.environment import environment
from nlpexp.launch.hydra_job import dev_score, hydras_logging, recorded
from nlpexp.launch.jobs import Frontend
from nlpexp.launch.training import has_other_data, train, warn_of_idle_keys
from nlpexp.runs.outcome import Outcome
from nlpexp.studies.batches import train_here
from nlpexp.studies.running import Runner, Study, conclude
from nlpexp.studies.sweep import PLUGINS, Sweep, as_folds

log = logging.getLogger(__name__)

RUNNER: ContextVar[Runner] = ContextVar("runner")
"""Where nlpexp's sweeper and launcher, which Hydra builds, find the sweep."""


class _WithoutHydrasRemark:
    """Hydra prints a failed job's overrides ahead of the error, which says enough."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return 0 if text.startswith("Error executing job with overrides") else self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def run_hydra(files: ConfigFiles, arguments: Sequence[str], job: Callable[[DictConfig], object] = repr) -> None:
    """With Hydra's own command line, which is made of `arguments`."""
    before, stderr = sys.argv, _WithoutHydrasRemark(sys.stderr)
    with isolated_hydra(), files.searched() as main, environment(HYDRA_FULL_ERROR="1"), redirect_stderr(stderr):

        def task(config: DictConfig) -> object:
            return job(config)

        task.__module__ = f"nlpexp.{PRIMARY}"  # which names the job
        sys.argv = [before[0], *arguments]
        try:
            hydra.main(config_path=main, config_name=files.name, version_base=VERSION_BASE)(task)()
        except HydraException as error:
            cause = f" ({error.__cause__})" if error.__cause__ else ""
            raise ConfigError(f"Hydra cannot run this: {str(error).strip().splitlines()[0]}{cause}") from error
        finally:
            sys.argv = before


def understand(overrides: Sequence[str], files: Files = (), *, multirun: bool | None = None) -> Command | Sweep:
    """One run or a sweep. Without `multirun`, the config says which."""
    if multirun:
        return Sweep(overrides, files)
    try:
        command = Command([quote(override, sweep=False) for override in overrides], files)
    except ConfigError as error:
        # Whether a comma sweeps is known only from the config.
        may_sweep = multirun is None and any(set(override) & set(",(") for override in overrides)
        try:
            if may_sweep and (sweep := Sweep(overrides, files)).first.composed.is_multirun:
                return sweep
        except ConfigError:
            if "hydra.mode=MULTIRUN" in overrides:
                raise
        raise error
    if command.composed.is_multirun:
        if multirun is False:
            raise ConfigError("hydra.mode=MULTIRUN makes a sweep, and this is one run. Add hydra.mode=RUN.")
        return Sweep(overrides, files)
    node = command.composed.whole.hydra
    if sweeper_params(node) and node.mode is None:
        raise ConfigError("hydra.sweeper.params is a sweep. Add -m, or hydra.mode=RUN for one job without them.")
    return as_folds(overrides, files) if command.today.is_many_folds else command


def _is_outdated(spec: RunSpec) -> bool:
    try:
        if is_outdated := has_other_data(spec):
            log.info("The data has changed since %s, so this is a new run", spec.folder)
        return is_outdated
    except UserError:  # the stored plan does not fit the new data; or the new run meets this mistake again
        return True


def run_one(command: Command, frontend: Frontend) -> Outcome | None:
    """None on a node or process other than the job's first."""
    spec, whole, outcomes = meant_by(command), command.composed.whole, []
    nodes.validate(spec.config, ())
    if not command.composed.is_named and _is_outdated(spec):
        today = command.today
        spec = today.moved_to(editions.after(today.folder) if has_work(today.folder) else today.folder)

    def job(_config: DictConfig) -> float | None:
        outcomes.append(train(spec, frontend))
        return dev_score(spec.folder)

    with recorded(spec.folder, whole.hydra.output_subdir) as may_write, hydras_logging(whole):
        added = [f"hydra.run.dir={as_text(spec.folder)}", *([] if may_write else ["hydra.output_subdir=null"])]
        run_hydra(command.files, [*command.composed.overrides, *added], job)
    return outcomes[0]


def _unplanned(files: ConfigFiles, frontend: type[Frontend], _config: DictConfig) -> float | None:
    """A job of someone else's sweeper and launcher, which nlpexp first sees in its own process."""
    node = HydraConfig.get()
    overrides = [item for item in (*node.overrides.hydra, *node.overrides.task) if key_of(item) != "hydra.run.dir"]
    with chdir(node.runtime.cwd):
        spec = meant_by(Command([*overrides, f"++run_dir={as_text(node.runtime.output_dir)}"], files, node.job.num))
    return train_here(spec, frontend)


def run_sweep(sweep: Sweep, frontend: Frontend | None = None) -> Study:
    """Check every job, run those that are not finished, and write the report."""
    try:
        return _run_sweep(sweep, frontend)
    except DataChanged:
        if sweep.first.composed.sweep_dir:
            raise
    log.info("The data has changed since %s, so this is a new sweep", sweep.folder)
    sweep.move_to(editions.after(sweep.folder))
    return _run_sweep(sweep, frontend)


def _run_sweep(sweep: Sweep, frontend: Frontend | None) -> Study:
    runner, first = Runner(sweep, frontend or Frontend()), sweep.first.composed
    # nlpexp's sweeper has the jobs already. Hydra gets the first, since it cannot compose a key of a swept group.
    overrides = [*(sweep.typed if sweep.is_foreign else first.overrides), "hydra.mode=MULTIRUN"]
    if sweep.is_foreign:
        warn_of_idle_keys(sweep.first.today, sweep.settings)
        if sweep.first.today.has_usual_least_dev:  # that sweeper wants a score from every job
            overrides.append("dataset.least_dev=0")
        if not first.whole.hydra.launcher._target_.startswith(PLUGINS):  # its folders are only numbered
            if not first.sweep_subdir:
                overrides.append("hydra.sweep.subdir=${hydra.job.num}")
            if not first.sweep_dir:
                sweep.folder /= datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    token = RUNNER.set(runner)
    try:
        with hydras_logging(first.whole), runner.claimed() if sweep.is_foreign else nullcontext():
            # Another launcher's workers may have outlived a change of the working directory.
            folder = sweep.folder.absolute() if sweep.is_foreign else sweep.folder
            arguments = ["--multirun", *overrides, f"hydra.sweep.dir={as_text(folder)}"]
            run_hydra(sweep.files, arguments, partial(_unplanned, sweep.files, type(runner.frontend)))
    finally:
        RUNNER.reset(token)
    return conclude(runner)
