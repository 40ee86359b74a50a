"""Estimates for a table: a system's mean, its difference from another, and the verdict on that."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.studies import statistics
from nlpexp.studies.report.results import Result

FEW_SEEDS = 5


def sample_of(scores: Sequence[float], tallies: Sequence[Sequence[Any]] | None, formula: str) -> statistics.Sample:
    """`tallies` has each run's, for the same examples. Without them only the runs vary."""
    values = np.array(scores)
    if tallies is None:
        return statistics.Sample(values, values[:, None])
    return statistics.Sample(values, statistics.resample(formula, [np.array(own, float) for own in tallies]))


def can_resample(runs: Sequence[Result], formula: Any, sizes: Iterable[int]) -> bool:
    distinct = set(sizes)
    return formula in statistics.FORMULAS and runs[0].fold is None and len(distinct) == 1 and distinct != {0}


def by_fold(runs: Sequence[Result], scores: Iterable[float]) -> dict[int | None, float]:
    """The mean over the seeds."""
    found = defaultdict(list)
    for run, score in zip(runs, scores, strict=True):
        found[run.fold].append(score)
    return {fold: fmean(some) for fold, some in found.items()}


def correct(gaps: Sequence[statistics.Estimate]) -> None:
    """Their p values, for being several."""
    tested = [gap for gap in gaps if gap.p is not None]
    for gap, p in zip(tested, statistics.holm([gap.p or 0 for gap in tested]), strict=True):
        gap.p = p


def verdict(
    names: tuple[str, str], score: str, gap: statistics.Estimate, *, higher_is_better: bool, runs: Sequence[Result]
) -> dict[str, Any]:
    """`runs` are those of the side that has fewer."""
    amount = f"{score} differs by {gap.value:+.4f}"
    if gap.p is not None:
        amount += f" (95% interval {gap.low:+.4f} to {gap.high:+.4f}, corrected p = {gap.p:.2g})"
    if gap.p is not None and gap.p < statistics.LEVEL:
        word = "better" if (gap.value > 0) == higher_is_better else "worse"
        sentence = f"{names[0]} is {word} than {names[1]}: {amount}."
    else:
        word, short = "unknown", f"seeds ({len(runs)})" + " and examples" * (len(runs) >= FEW_SEEDS)
        short = short if runs[0].fold is None else f"folds ({len({run.fold for run in runs})})"
        sentence = f"Cannot tell with this many {short} whether {names[0]} differs from {names[1]}: {amount}."
    interval = None if gap.p is None else [gap.low, gap.high]
    return {"difference": gap.value, "interval": interval, "p": gap.p, "verdict": word, "sentence": sentence}
