"""A sweep from its checks to its last job."""

import logging
import math
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout
from hydra.core.utils import JobReturn
from hydra.types import HydraContext
from omegaconf import DictConfig

from nlpexp.config import editions
from nlpexp.config.overrides import key_of
from nlpexp.config.stages import STAGES
from nlpexp.errors import ConfigError, DataChanged, RunError, Stopped, UserError
from nlpexp.io import names
from nlpexp.io.files import writing
from nlpexp.io.owned import OwnFolder
from nlpexp.launch import worker
from nlpexp.launch.hydra_job import dev_score, returned, run_in_sweep
from nlpexp.launch.jobs import Frontend
from nlpexp.launch.training import Training, check, warn_of_idle_keys
from nlpexp.runs.report.grouping import TUNED, under
from nlpexp.runs.report.writing import keep_choices, write_report
from nlpexp.studies.batches import Batches
from nlpexp.studies.halving import Halving, competing_keys
from nlpexp.studies.pool import OUTPUT, Ending, Pool, gpus_needed, warm_up
from nlpexp.studies.sweep import PLUGINS, Sweep, SweepJob, choices

if TYPE_CHECKING:
    from nlpexp.studies.search import Search

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2


@dataclass
class Study:
    folder: Path
    report: dict[str, Any] | None
    """None if too few jobs have finished."""
    failures: list[Ending]


@dataclass
class Checked:
    metric: str
    higher_is_better: bool
    scored: set[str]
    """The splits that will have scores."""
    definition: str = ""


def conclude(runner: "Runner") -> Study:
    """Write the report."""
    sweep, settings = runner.sweep, runner.sweep.settings
    searched = [item.key_or_group for item in sweep.swept if settings.search == "tpe" or item.is_interval_sweep()]
    searched += competing_keys(sweep) if settings.search == "halving" else []
    keep_choices(sweep.folder, settings.baseline, settings.tune or [*TUNED, *searched], settings.names)
    try:
        return Study(sweep.folder, write_report(sweep.folder), runner.failures)
    except UserError:
        if not runner.failures:  # else those are the cause, and the thing to tell
            raise
        return Study(sweep.folder, None, runner.failures)


def _run_job(frontend: Frontend, context: HydraContext | None, job: SweepJob) -> None:
    """In the job's own process."""

    def task(_config: DictConfig | None) -> float | None:
        if outcome := Training(spec=job.spec).start(frontend, worker.forked):
            frontend.conclude(outcome)
        return dev_score(job.folder)

    with frontend.take_over():
        if job.composed and context:
            run_in_sweep(job.composed.whole, job.folder, context, task)
        else:  # a stage, of which Hydra knows nothing
            task(None)


class Runner:
    def __init__(self, sweep: Sweep, frontend: Frontend) -> None:
        self.sweep, self.frontend = sweep, frontend
        self.pool: Pool | Batches
        self.failures: list[Ending] = []
        self._finished: set[str] = set()
        self._signum = 0

    def run(self, pool_for: Callable[[Sequence[SweepJob], int], Pool | Batches]) -> None:
        """As the sweeper. Raises before any job starts if one of them could not, and raises Stopped after a signal."""
        sweep, searching = self.sweep, self.sweep.settings.search == "tpe"
        competing = competing_keys(sweep) if sweep.settings.search == "halving" else []
        jobs = self._corners() if searching else sweep.grid()
        self.get_ready(jobs)
        checked = [self._check(job) for job in jobs]
        if self._lacks_dev(checked):
            log.warning("A sweep needs dev scores, so dataset.dev_share of train becomes dev, small as that is")
            sweep.add("dataset.least_dev=0")
            sweep.forget_jobs()
            self._finished.clear()
            jobs = self._corners() if searching else sweep.grid()
            checked = [self._check(job) for job in jobs]
        if (searching or competing) and len({(one.metric, one.definition) for one in checked}) > 1:
            raise ConfigError(
                f"The searched keys change what {checked[0].metric} means, so trials cannot be ranked by it. "
                "Set trainer.metric to a score that they leave alone."
            )
        warn_of_idle_keys(jobs[0].spec, sweep.settings)
        self.pool = pool_for(jobs, sweep.settings.trials if searching else len(jobs))
        with self.claimed(), self._noting_signals():
            jobs = self._after_stages(jobs)
            if (searching or competing) and self.failures:
                jobs = []
            elif competing:
                jobs = Halving(sweep, checked[0].metric, checked[0].higher_is_better).winners(self._may_go_on_after)
            elif searching:
                from nlpexp.studies.search import Search, quiet_optuna

                with quiet_optuna():
                    search = Search(sweep, checked[-1].metric, checked[-1].higher_is_better)
                    self._drive(search.jobs(), search)
                    jobs = self._after_stages(search.repeats_of_the_best())
            self._drive(jobs)

    def get_ready(self, jobs: Sequence[SweepJob]) -> None:
        with writing(self.sweep.folder):
            OwnFolder(self.sweep.folder).require_names(names.SWEEP)
        if self.sweep.first.composed.whole.hydra.launcher._target_.startswith(PLUGINS):
            warm_up([__name__, type(self.frontend).__module__, *_modules(jobs)], jobs[0].spec.config["model"])

    def launch(self, context: HydraContext, batch: Sequence[Sequence[str]]) -> list[JobReturn]:
        """As the launcher of someone else's sweeper."""
        swept = {item.key_or_group for item in self.sweep.swept}
        hydras = list(self.sweep.first.composed.whole.hydra.overrides.hydra)
        jobs = [self.sweep.job([item for item in some if key_of(item) in swept], [*hydras, *some]) for some in batch]
        self.get_ready(jobs)
        for job in jobs:
            self._check(job)
        self.pool = self.local_pool(context, jobs, len(jobs))
        with self._noting_signals():
            self._drive(self._after_stages(list({job.name: job for job in jobs}.values())))
        errors = {ending.job.name: ending.error for ending in self.failures}
        return [
            returned(errors.get(job.name) or dev_score(job.folder), list(some), getattr(job.composed, "whole", None))
            for job, some in zip(jobs, batch, strict=True)
        ]

    def _after_stages(self, jobs: Sequence[SweepJob]) -> list[SweepJob]:
        """Run each of their stages once, side by side. Returns the jobs whose stages have all finished."""
        waiting = {stage.folder: stage for job in jobs for stage in job.spec.stages.values() if not stage.is_finished}
        stages = [SweepJob(f"{STAGES}/{folder.name}", stage) for folder, stage in waiting.items()]
        if stages and (ready := self._after_stages(stages)):
            main, self.pool = self.pool, self.local_pool(None, ready, len(ready))
            self._drive(ready)
            self.pool = main
        fit = []
        for job in jobs:
            if not (lost := [stage.folder for stage in job.spec.stages.values() if not stage.is_finished]):
                fit.append(job)
            elif not self._signum:
                self.failures.append(Ending(job, RunError(f"It needs {lost[0]}, which has not finished.")))
        return fit

    def _corners(self) -> list[SweepJob]:
        """A search's jobs are not known yet, so check each listed value, and each end of a range, once."""
        options = [choices(item) for item in self.sweep.swept]
        options = [
            some[:: max(1, len(some) - 1)] if item.is_range_sweep() else some
            for item, some in zip(self.sweep.swept, options, strict=True)
        ]
        return [
            self.sweep.job([some[n % len(some)] for some in options]) for n in range(max(map(len, options), default=1))
        ]

    def _lacks_dev(self, checked: Sequence[Checked]) -> bool:
        """Test alone will do where there is nothing to choose."""
        settings, keys = self.sweep.settings, [item.key_or_group for item in self.sweep.swept]
        chooses = settings.search != "grid" or any(under(key, settings.tune or TUNED) for key in keys)
        return any("dev" not in one.scored and (chooses or not one.scored) for one in checked)

    def _check(self, job: SweepJob) -> Checked:
        """This fills the cache too."""
        from nlpexp.runs.folder import RunFolder

        try:
            prepared = check(job.spec, will_train=True)
            export = prepared.export
            OwnFolder(job.folder).require_names([OUTPUT])
            is_whole = all(stage.is_finished for stage in job.spec.stages.values())  # else a stand-in was checked
            has_new_stage = any(editions.number_of(stage.folder) > 1 for stage in job.spec.stages.values())
            if has_new_stage and (changes := RunFolder(job.folder).changed_data(prepared)):
                raise DataChanged(f"{job.folder} holds another run: {'; '.join(changes)}. Set another hydra.sweep.dir.")
            is_trained = is_whole and RunFolder(job.folder).is_finished(prepared)
            if is_trained and (not export.format or export.is_done(job.folder)):
                self._finished.add(job.name)
        except UserError as error:
            raise type(error)(f"Nothing was started, because of the job {job.name}: {error}") from error
        scored = {name for name, split in prepared.splits.items() if any(record.labelled for record in split.records)}
        if prepared.folds and self.sweep.settings.search != "halving":  # folds come only after a whole run
            scored.add("dev")
        task, metric = prepared.task, prepared.selector
        return Checked(metric, task.metrics()[metric], scored - {"train"}, task.definition(metric))

    def local_pool(self, context: HydraContext | None, jobs: Sequence[SweepJob], count: int) -> Pool:
        import torch

        work = partial(_run_job, self.frontend, context)
        wanted, launchers = self.sweep.settings.parallel, [job.launcher for job in jobs]
        if all(launcher.queues for launcher in launchers):  # its processes only wait
            return Pool(work, gpus=[], parallel=wanted or count, threads=1)
        named = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = [named.split(",")[index] if named else str(index) for index in range(torch.cuda.device_count())]
        fitting = len(gpus) // (min(gpus_needed(launcher, len(gpus)) for launcher in launchers) or math.inf)
        parallel = min(count, wanted or max(1, int(fitting)))
        return Pool(work, gpus=gpus, parallel=parallel, threads=torch.get_num_threads())

    @contextmanager
    def claimed(self) -> Iterator[None]:
        OwnFolder(self.sweep.folder).claim(self.sweep.folder / names.LOCK)
        with writing(self.sweep.folder):
            try:
                lock = FileLock(self.sweep.folder / names.LOCK).acquire(timeout=1)
            except Timeout:
                raise RunError(f"Another sweep is running in {self.sweep.folder}. Wait for it to end.") from None
        with lock:
            yield

    @contextmanager
    def _noting_signals(self) -> Iterator[None]:
        """A signal lets the jobs save and end, and then raises Stopped."""

        def note(signum: int, _frame: object) -> None:
            self._signum = signum
            if signum == signal.SIGTERM:  # Ctrl-C has reached the jobs by itself
                self.pool.stop()

        is_mine = self.pool.takes_signals and threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, note) for number in (signal.SIGTERM, signal.SIGINT) if is_mine}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
        if self._signum:
            raise Stopped(self._signum)

    @property
    def _is_halted(self) -> bool:
        return bool(self._signum or (self.failures and not self.sweep.settings.keep_going))

    def _may_go_on_after(self, jobs: Iterable[SweepJob]) -> bool:
        self._drive(jobs)
        return not self._is_halted

    def _drive(self, jobs: Iterable[SweepJob], search: "Search | None" = None) -> None:
        waiting, job = iter(jobs), None
        while True:
            # A search chooses better the later it is asked.
            job = None if self._is_halted else job or (next(waiting, None) if self.pool.has_room() else None)
            if job and job.name in self._finished:
                log.info("%s is already finished", job.name)
                self._note(Ending(job, None), search, quiet=True)
                job = None
            elif job and self.pool.has_room(job):
                log.info("Starting %s", job.name)
                self.pool.start(job)
                job = None
            elif not len(self.pool):
                return
            else:
                for ending in self.pool.wait(POLL_SECONDS):
                    self._note(ending, search)
                if search:
                    for poor in search.to_prune():
                        self.pool.stop(poor)

    def _note(self, ending: Ending, search: "Search | None", *, quiet: bool = False) -> None:
        name = ending.job.name
        if search and search.tell(ending):
            log.info("%s was pruned", name)
        elif ending.error is None and ending.job.spec.pause_at and not ending.job.spec.is_finished:
            log.info("%s has paused", name)
        elif ending.error is None:
            self._finished.add(name)
            log.log(logging.DEBUG if quiet else logging.INFO, "%s has finished", name)
        elif not (self._signum and isinstance(ending.error, Stopped)):
            stopped = isinstance(ending.error, Stopped)
            self.failures.append(Ending(ending.job, RunError("It was stopped from outside.")) if stopped else ending)
            log.warning("%s failed: %s", name, self.failures[-1].error)
            if not self.sweep.settings.keep_going:
                log.warning("No more jobs will start, because of sweep.keep_going=false")


def _modules(jobs: Sequence[SweepJob]) -> list[str]:
    """What the jobs will import."""
    targets = {job.spec.target(node) for job in jobs for node in ("task", "adapter")}
    modules = ["nlpexp.runs.training", "transformers.models.auto.modeling_auto"]
    modules += ["sklearn.metrics", "sklearn.svm", "sklearn.feature_extraction.text"]  # for scores and baselines
    if any(job.spec.config["dataset"].get("name") for job in jobs):
        modules.append("datasets")
    if any(name.endswith(("RA", "IA3")) for name in targets):
        modules.append("peft.utils.transformers_weight_conversion")
    return modules + sorted(name.rpartition(".")[0] for name in targets if name.startswith("nlpexp."))
