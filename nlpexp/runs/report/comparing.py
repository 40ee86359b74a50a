"""Estimates for a table: a system's mean, its difference from another, and the verdict on that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.runs.report import advice, ranges
from nlpexp.runs.report.results import Result
from nlpexp.runs.scores import statistics

LEAST_SEEDS, FEW_SEEDS = 3, 5
LEAST_ROWS = 6  # with fewer, a side wins them all by chance more than once in twenty times
LARGEST_FACTOR = 100  # of a test set that is worth naming


def samples_of(
    scores: Sequence[Sequence[float]], tallies: Sequence[Sequence[Any]] | None, formula: str
) -> list[statistics.Sample]:
    """Both are by system and then by run, for the same examples. Without `tallies` only the runs vary."""
    values = list(map(np.array, scores))
    if tallies is None:
        return [statistics.Sample(own, own[:, None]) for own in values]
    resampled = statistics.resample(formula, [np.asarray(of_run, float) for own in tallies for of_run in own])
    return list(map(statistics.Sample, values, np.split(resampled, np.cumsum(list(map(len, values)))[:-1])))


def can_resample(runs: Sequence[Result], formula: Any, sizes: Iterable[int]) -> bool:
    distinct = set(sizes)
    return formula in statistics.FORMULAS and runs[0].fold is None and len(distinct) == 1 and distinct != {0}


def by_fold(runs: Sequence[Result], scores: Iterable[float]) -> dict[int | None, float]:
    """The mean over the seeds."""
    found = defaultdict(list)
    for run, score in zip(runs, scores, strict=True):
        found[run.fold].append(score)
    return {fold: fmean(some) for fold, some in found.items()}


def correct(gaps: Sequence[statistics.Estimate]) -> float:
    """Their p values, for being several. Returns the level that the next of them has to reach, uncorrected."""
    tested = [gap for gap in gaps if gap.p is not None]
    for gap, p in zip(tested, statistics.holm([gap.p or 0 for gap in tested]), strict=True):
        gap.p = p
    return statistics.LEVEL / max(1, sum(gap.p is None or gap.p >= statistics.LEVEL for gap in gaps))


def _has_too_few_rows(run: Result) -> bool:
    return run.fold is None and 0 < len(run.review) < LEAST_ROWS


def _too_small(gap: statistics.Estimate, level: float, runs: Sequence[Result]) -> str:
    """Empty unless it is the examples that hide the gap."""
    if _has_too_few_rows(runs[0]):
        return f"The {runs[0].split} set is too small to decide any gap."
    gap = advice.in_whole_units(gap, runs[0].units)
    if runs[0].fold is not None or abs(gap.value) < 1e-12 or not advice.is_beyond_seeds(gap, level):
        return ""
    factor = advice.examples_factor(gap, level)
    size = f"about {float(f'{factor:.1g}'):g}" if factor <= LARGEST_FACTOR else f"over {LARGEST_FACTOR}"
    seeds = " for any number of seeds" if len(runs) > 1 or gap.p is None else ""
    small = f"The {runs[0].split} set is too small{seeds} to decide a gap of this size"
    return f"{small}; that takes {size} times as many examples."


def _advice(gap: statistics.Estimate, level: float, runs: Sequence[Result]) -> tuple[str, int | None]:
    """A sentence, and how many more seeds it asks for."""
    if runs[0].fold is not None:
        return "More folds and seeds reuse the same rows, so more labelled rows are the surest way to decide it.", None
    if len(runs) == 1:
        return f"Run at least {LEAST_SEEDS} seeds, to learn how much they vary.", LEAST_SEEDS - 1
    gap = advice.in_whole_units(gap, runs[0].units)
    if (seeds := advice.seeds_needed(gap, level, len(runs))) is None:
        return f"A gap of this size takes over {advice.MOST_SEEDS} seeds to decide.", None
    more = seeds - len(runs)
    return f"About {more} more seed{'s' if more > 1 else ''}, {seeds} in all, should decide a gap of this size.", more


def verdict(
    names: tuple[str, str],
    metric: str,
    gap: statistics.Estimate,
    level: float,
    *,
    higher_is_better: bool,
    runs: Sequence[Result],
) -> dict[str, Any]:
    """`runs` are those of the side that has fewer, and `level` is what `correct` gave."""
    bounds = ranges.range_of(metric, [run.metrics[run.split][metric] for run in runs])
    gap, score, advised, more_seeds = ranges.cut_to(gap, bounds.of_differences), f"{runs[0].split} {metric}", "", None
    gap = statistics.Estimate(gap.value) if _has_too_few_rows(runs[0]) else gap
    amount = f"{score} differs by {gap.value:+.4f}"
    if gap.p is not None:
        amount += f" (95% interval {gap.low:+.4f} to {gap.high:+.4f}, corrected p = {gap.p:.2g})"
    if gap.p is not None and gap.p < statistics.LEVEL:
        word = "better" if (gap.value > 0) == higher_is_better else "worse"
        sentence = f"{names[0]} is {word} than {names[1]}: {amount}."
    elif abs(gap.value) < 1e-12 and gap.p is not None:
        word, sentence = "unknown", f"{names[0]} and {names[1]} have the same {score}, so there is no gap to decide."
    else:
        word, short = "unknown", f"seeds ({len(runs)})" + (" and examples" if len(runs) >= FEW_SEEDS else "")
        short = short if runs[0].fold is None else f"folds ({len({run.fold for run in runs})})"
        if advised := _too_small(gap, level, runs):
            short = f"examples ({len(runs[0].review):,})"
        else:
            advised, more_seeds = _advice(gap, level, runs)
        sentence = f"Cannot tell with this many {short} whether {names[0]} differs from {names[1]}: {amount}. {advised}"
    interval = None if gap.p is None else [gap.low, gap.high]
    found = {"difference": gap.value, "interval": interval, "p": gap.p, "verdict": word, "sentence": sentence}
    return found | {"advice": advised, "more_seeds": more_seeds}
