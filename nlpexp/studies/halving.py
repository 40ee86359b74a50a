"""Successive halving: all of a grid trains a little, and only the better half goes on, until one is left.

A job pauses with a checkpoint, and its schedule is that of the whole run. So the winner ends with the weights that a
grid would give it. The standings follow from what the jobs have stored, so the same command resumes.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product

from nlpexp.config.overrides import key_of
from nlpexp.errors import ConfigError
from nlpexp.io.files import read_json
from nlpexp.io.names import PAUSES
from nlpexp.io.owned import OwnFolder
from nlpexp.runs.report.grouping import under
from nlpexp.runs.report.results import PRUNED, STOPPED
from nlpexp.studies.sweep import Sweep, SweepJob, choices

log = logging.getLogger(__name__)

LEAST_SHARE = 1 / 16  # of a run; before that, its score tells little but how fast it warms up
APART = ("seed", "dataset")


def competing_keys(sweep: Sweep) -> list[str]:
    """Jobs that differ only in these meet in one race."""
    keys, tune = [item.key_or_group for item in sweep.swept], sweep.settings.tune
    if not (competing := [key for key in keys if not under(key, APART) and key != "task" and under(key, tune or keys)]):
        raise ConfigError("sweep.search=halving has no values to choose among. Add optimizer.lr=1e-4,1e-3,1e-2.")
    return competing


def shares_for(jobs: int) -> list[float]:
    """Of a run's updates, at which the field is halved."""
    return [max(LEAST_SHARE, 0.5**left) for left in range(math.ceil(math.log2(jobs)), 0, -1)]


class Halving:
    """The races run under the first seed. Their winners then run under all."""

    def __init__(self, sweep: Sweep, metric: str, higher_is_better: bool) -> None:
        self.sweep, self.metric, self.sign = sweep, metric, 1 if higher_is_better else -1
        competing = competing_keys(sweep)
        races = defaultdict[tuple[str, ...], dict[tuple[str, ...], list[SweepJob]]](lambda: defaultdict(list))
        for chosen in product(*map(choices, sweep.swept)):
            values = tuple(item for item in chosen if key_of(item) != "seed")
            races[tuple(item for item in values if key_of(item) not in competing)][values].append(sweep.job(chosen))
        self._under_all_seeds = {jobs[0].name: jobs for race in races.values() for jobs in race.values()}
        self.races = [list({jobs[0].name: jobs[0] for jobs in race.values()}.values()) for race in races.values()]

    def winners(self, run: Callable[[Sequence[SweepJob]], bool]) -> list[SweepJob]:
        """`run` sees jobs to their pause, and says whether the sweep may go on."""
        races = self.races
        for share in shares_for(max(map(len, races))):
            open_jobs = [job for race in races if len(race) > 1 for job in race if not self._standing(job, share)]
            if not run([replace(job, spec=replace(job.spec, pause_at=share)) for job in open_jobs]):
                return []
            races = [self._better_half(race, share) if len(race) > 1 else race for race in races]
        return [job for race in races for first in race for job in self._under_all_seeds[first.name]]

    def _standing(self, job: SweepJob, share: float) -> dict[str, float] | None:
        """A job that has run to its end, in a grid or since it is very short, stands by its last score."""
        pauses = read_json(job.folder / PAUSES) if (job.folder / PAUSES).exists() else {}
        if str(share) in pauses or not job.spec.is_finished:
            return pauses.get(str(share))
        return {"score": read_json(job.folder / "metrics.json")["dev"][self.metric], "loss": 0}

    def _better_half(self, race: Sequence[SweepJob], share: float) -> list[SweepJob]:
        """A job that has failed has no standing. Early scores often tie, and then the training loss decides."""
        standings = [(job, standing) for job in race if (standing := self._standing(job, share))]
        standings.sort(key=lambda pair: (-self.sign * pair[1]["score"], pair[1]["loss"]))
        going = math.ceil(len(race) / 2)
        for job, standing in standings[going:]:
            if not job.spec.is_finished:
                place = f"update {standing['step']:,} of {standing['updates']:,}"
                fate = f"{STOPPED} {place}, with dev {self.metric} {standing['score']:.4f}"
                log.info("%s is %s", job.name, fate)
                OwnFolder(job.folder).write_text(job.folder / PRUNED, fate + "\n")
        return [job for job, _ in standings[:going]]
