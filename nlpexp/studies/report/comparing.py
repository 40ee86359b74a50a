"""Estimates for a table: a system's mean, its difference from another, and the verdict on that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.runs.scores import statistics
from nlpexp.studies import advice, ranges
from nlpexp.studies.report.results import Result

LEAST_SEEDS, FEW_SEEDS = 3, 5
LARGEST_FACTOR = 100  # of a test set that is worth naming


def sample_of(scores: Sequence[float], tallies: Sequence[Sequence[Any]] | None, formula: str) -> statistics.Sample:
    """`tallies` has each run's, for the same examples. Without them only the runs vary."""
    values = np.array(scores)
    if tallies is None:
        return statistics.Sample(values, values[:, None])
    return statistics.Sample(values, statistics.resample(formula, [np.array(of_run, float) for of_run in tallies]))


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


def _advice(gap: statistics.Estimate, level: float, runs: Sequence[Result]) -> tuple[str, int | None]:
    """A sentence, and how many more seeds it asks for."""
    if runs[0].fold is not None:
        return "More folds and seeds reuse the same rows, so more labelled rows are the surest way to decide it.", None
    if len(runs) == 1:
        return f"Run at least {LEAST_SEEDS} seeds, to learn how much they vary.", LEAST_SEEDS - 1
    if abs(gap.value) < 1e-12:
        return "The scores are equal, so there is no gap to decide.", None
    if advice.is_beyond_seeds(gap, level):
        factor = advice.examples_factor(gap, level)
        size = f"about {float(f'{factor:.1g}'):g}" if factor <= LARGEST_FACTOR else f"over {LARGEST_FACTOR}"
        small = f"The {runs[0].split} set is too small for any number of seeds to decide a gap of this size"
        return f"{small}; that takes {size} times as many examples.", None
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
    amount = f"{score} differs by {gap.value:+.4f}"
    if gap.p is not None:
        amount += f" (95% interval {gap.low:+.4f} to {gap.high:+.4f}, corrected p = {gap.p:.2g})"
    if gap.p is not None and gap.p < statistics.LEVEL:
        word = "better" if (gap.value > 0) == higher_is_better else "worse"
        sentence = f"{names[0]} is {word} than {names[1]}: {amount}."
    else:
        word, short = "unknown", f"seeds ({len(runs)})" + (" and examples" if len(runs) >= FEW_SEEDS else "")
        short = short if runs[0].fold is None else f"folds ({len({run.fold for run in runs})})"
        advised, more_seeds = _advice(gap, level, runs)
        sentence = f"Cannot tell with this many {short} whether {names[0]} differs from {names[1]}: {amount}. {advised}"
    interval = None if gap.p is None else [gap.low, gap.high]
    found = {"difference": gap.value, "interval": interval, "p": gap.p, "verdict": word, "sentence": sentence}
    return found | {"advice": advised, "more_seeds": more_seeds}
