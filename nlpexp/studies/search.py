"""Search by Optuna's TPE on the dev score. The study lives in the sweep's folder, so the same command resumes it."""

import json
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from typing import Any, cast

import optuna
from hydra.core.override_parser.types import Override
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from nlpexp.errors import ConfigError, Stopped
from nlpexp.io.files import read_json, writing
from nlpexp.io.owned import OwnFolder
from nlpexp.runs.report.results import PRUNED, read_history
from nlpexp.studies.pool import Ending
from nlpexp.studies.sweep import Sweep, SweepJob, choices

log = logging.getLogger(__name__)

RANDOM_TRIALS = 5


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)


class Journal(JournalFileBackend):
    """Optuna's file of events, for the one command that holds the sweep's lock.

    Optuna's own lock is a file that outlasts a kill, so it is not used. Nor does Optuna get past a torn line.
    """

    def __init__(self, path: Path) -> None:
        self.path, lock = path, cast(Any, threading.Lock())
        with writing(path):
            super().__init__(str(path), lock)
            with path.open("r+b") as file:
                file.truncate(sum(map(len, takewhile(_is_whole, file))))

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        with writing(self.path):
            super().append_logs(logs)


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return line.endswith(b"\n")


def _distribution(override: Override) -> Any:
    value: Any = override.value()
    is_log = "log" in getattr(value, "tags", ())
    if override.is_interval_sweep():
        low, high, step = value.start, value.end, 1
    elif override.is_range_sweep() and isinstance(value.step, int) and value.step > 0:
        low, high, step = value.range()[0], value.range()[-1], value.step
    elif is_log:
        raise ConfigError(f"{override.input_line}: these values are drawn evenly. Drop the tag, or use an interval.")
    else:
        return optuna.distributions.CategoricalDistribution([item.partition("=")[2] for item in choices(override)])
    if low > high:
        raise ConfigError(f"{override.input_line}: the lower end comes first.")
    if is_log and (low <= 0 or step != 1):
        raise ConfigError(f"{override.input_line}: a log scale starts above 0, and has no step.")
    if isinstance(low, int):  # a range, or int(interval(...))
        return optuna.distributions.IntDistribution(low, high, log=is_log, step=step)
    return optuna.distributions.FloatDistribution(low, high, log=is_log)


class Search:
    """Trials run under the first seed. The best one then runs under the other seeds."""

    def __init__(self, sweep: Sweep, metric: str, higher_is_better: bool) -> None:
        self.sweep, self.metric = sweep, metric
        self.space = {key.get_key_element(): _distribution(key) for key in sweep.swept if key.key_or_group != "seed"}
        if not self.space:
            raise ConfigError(
                "sweep.search=tpe has nothing to search. Add optimizer.lr='tag(log,interval(1e-4,1e-2))'."
            )
        self._seeds = next((choices(item) for item in sweep.swept if item.key_or_group == "seed"), [""])
        OwnFolder(sweep.folder).claim(journal := sweep.folder / "optuna.journal")
        self.study = optuna.create_study(
            study_name="sweep",
            storage=JournalStorage(Journal(journal)),
            direction="maximize" if higher_is_better else "minimize",
            pruner=optuna.pruners.MedianPruner(RANDOM_TRIALS) if sweep.settings.prune else optuna.pruners.NopPruner(),
            load_if_exists=True,
        )
        if self.study.user_attrs.get("space", repr(self.space)) != repr(self.space):
            raise ConfigError(f"{sweep.folder} holds a search over other values. Set another hydra.sweep.dir.")
        self.study.set_user_attr("space", repr(self.space))
        # Only this command writes to the study, so a trial that is marked as running was interrupted.
        self._waiting = [
            optuna.Trial(self.study, trial._trial_id) for trial in self.study.get_trials(states=[TrialState.RUNNING])
        ]
        self._running: dict[str, tuple[SweepJob, list[optuna.Trial]]] = {}
        self._pruned: set[str] = set()

    def _job(self, values: dict[str, Any], seed: str) -> SweepJob:
        texts = {key: f"{value:.3g}" if isinstance(value, float) else value for key, value in values.items()}
        keys = [item.get_key_element() for item in self.sweep.swept]
        return self.sweep.job([f"{key}={texts[key]}" if key in texts else seed for key in keys])

    def jobs(self) -> Iterator[SweepJob]:
        while self._waiting or len(self.study.trials) < self.sweep.settings.trials:
            # A sampler seeded by the trial's number draws the same whether or not the study was interrupted.
            trial = self._waiting.pop(0) if self._waiting else self.study.ask()
            self.study.sampler = optuna.samplers.TPESampler(n_startup_trials=RANDOM_TRIALS, seed=trial.number)
            job = self._job({key: trial._suggest(key, kind) for key, kind in self.space.items()}, self._seeds[0])
            trials = self._running.setdefault(job.name, (job, []))[1]
            trials.append(trial)
            if (job.folder / PRUNED).exists():
                self._pruned.add(job.name)
                self.tell(Ending(job, Stopped(0)))
            elif len(trials) == 1:  # else the same values are running already
                yield job

    def to_prune(self) -> list[SweepJob]:
        """The running jobs whose newest dev score is worse than the median of the finished trials' at that update."""
        found = []
        for job, (trial, *_) in self._running.values():
            if job.name not in self._pruned and self._report(job, trial) and trial.should_prune():
                self._pruned.add(job.name)
                found.append(job)
        return found

    def _report(self, job: SweepJob, trial: optuna.Trial) -> bool:
        known = self.study.trials[trial.number].intermediate_values
        new = [row for row in read_history(job.folder) if "dev" in row and row["step"] not in known]
        for row in new:
            trial.report(row["dev"][self.metric], row["step"])
        return bool(new)

    def tell(self, ending: Ending) -> bool:
        """Returns whether the job was pruned, which is no failure. A job that was only stopped stays open."""
        job, trials = self._running.pop(ending.job.name)
        pruned = isinstance(ending.error, Stopped) and job.name in self._pruned
        if pruned:
            reason = "The search stopped this run, because its dev score was below the median.\n"
            OwnFolder(job.folder).write_text(job.folder / PRUNED, reason)
        for trial in trials:
            self._report(job, trial)
            if ending.error is None:
                self.study.tell(trial, read_json(job.folder / "metrics.json")["dev"][self.metric])
            elif pruned or not isinstance(ending.error, Stopped):
                self.study.tell(trial, state=TrialState.PRUNED if pruned else TrialState.FAIL)
        return pruned

    def repeats_of_the_best(self) -> list[SweepJob]:
        if not self.study.get_trials(states=[TrialState.COMPLETE]):
            return []
        best = self.study.best_trial
        first, *repeats = (self._job(best.params, seed) for seed in self._seeds)
        log.info("Best trial: %s, with dev %s %.4f", first.name, self.metric, best.value)
        return repeats
