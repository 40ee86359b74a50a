"""What would decide a comparison that the test could not, if the gap on these examples is as large as it seems."""

from dataclasses import replace

import numpy as np
from scipy import stats

from nlpexp.runs.scores.statistics import Estimate

POWER = 0.8
MOST_SEEDS = 100


def in_whole_units(gap: Estimate, units: float) -> Estimate:
    """For a score that counts so many rows, words or spans. A gap of k of them has a variance of at least k.

    A few seeds can put the examples' part far lower, and would then ask for more seeds where those cannot help.
    """
    return replace(gap, lasting=max(gap.lasting, abs(gap.value) / units)) if units else gap


def is_beyond_seeds(gap: Estimate, level: float) -> bool:
    """The examples alone leave more doubt than the gap is large."""
    return bool(abs(gap.value) <= stats.norm.isf(level / 2) * gap.lasting**0.5)


def seeds_needed(gap: Estimate, level: float, present: int) -> int | None:
    """In all, on each side, for the test to find the gap four times in five. None if that is more than MOST_SEEDS."""
    seeds = np.arange(present + 1, MOST_SEEDS + 1)
    parts = np.array(gap.per_seed)[:, None] / seeds  # [sides, seeds]
    luck = parts.sum(0).clip(min=1e-20)
    freedom = ((gap.lasting + luck) ** 2 * (seeds - 1) / (parts**2).sum(0).clip(min=1e-40)).clip(min=1)
    least = stats.t.isf(level / 2, freedom) * (gap.lasting + luck) ** 0.5
    enough = seeds[abs(gap.value) - least >= stats.norm.ppf(POWER) * luck**0.5]
    return int(enough[0]) if len(enough) else None


def examples_factor(gap: Estimate, level: float) -> float:
    """How many times as large a new test set has to be, with seeds to spare."""
    return float(((stats.norm.isf(level / 2) + stats.norm.ppf(POWER)) / gap.value) ** 2 * gap.lasting)
