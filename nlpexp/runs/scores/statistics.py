"""Whether two systems differ, given that both the seeds and the test examples are samples.

A corpus score is a function of per-example tallies, so resampling the examples, the same way for every run, gives the
variance that comes from the examples. The spread of the runs' scores gives the variance that comes from the seeds. Both
hold the runs' disagreement on single examples, which is counted once. Their sum goes into a t test with Satterthwaite's
degrees of freedom: with three seeds a bootstrap over the seeds would be far too confident.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

RESAMPLES = 1000
LEVEL = 0.05
BLOCK_WEIGHTS = 2**22
MANY_EXAMPLES = 5000


def _ratios(tallies: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    totals = weights @ tallies
    defined = totals[:, 1::2] != 0
    return totals[:, ::2] / np.where(defined, totals[:, 1::2], 1), defined


def _mean_of_ratios(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    ratios, defined = _ratios(tallies, weights)
    return ratios.sum(1) / defined.sum(1).clip(min=1)


def _correlation(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    shares = weights / weights.sum(1, keepdims=True)
    x, y = (side - (shares * side).sum(1, keepdims=True) for side in (x, y))
    scale = np.sqrt((shares * x * x).sum(1) * (shares * y * y).sum(1))
    return (shares * x * y).sum(1) / np.where(scale > 1e-12, scale, np.inf)


def _by_value(values: np.ndarray, weights: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(values, row, size) for row in weights])


def _ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(values, return_inverse=True)
    counts = _by_value(places, weights, len(distinct))
    return (counts.cumsum(1) - counts / 2)[:, places]


def _matthews(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    true, guessed = (_by_value(side.astype(int), weights, int(tallies.max()) + 1) for side in tallies.T)
    size, right = weights.sum(1), weights @ (tallies[:, 0] == tallies[:, 1])
    scale = np.sqrt((size**2 - (true**2).sum(1)) * (size**2 - (guessed**2).sum(1)))
    return (right * size - (true * guessed).sum(1)) / np.where(scale > 0, scale, np.inf)


def _bleu(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As sacrebleu has it: an order without a match counts as half of one, the next as a quarter."""
    length, wanted, right, written = np.split(weights @ tallies, [1, 2, 6], 1)
    is_used = written > 0
    matches = np.where(right > 0, right, 0.5 ** ((right == 0) & is_used).cumsum(1))
    logs = np.log(matches / written.clip(min=1)).sum(1, where=is_used) / is_used.sum(1).clip(min=1)
    return np.exp(logs + (1 - wanted / length.clip(min=1)).clip(max=0)[:, 0]) * right.any(1)


def _chrf(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    written, wanted, right = (weights @ tallies).reshape(len(weights), -1, 3).transpose(2, 0, 1)
    orders = ((written > 0) & (wanted > 0)).sum(1).clip(min=1)
    precision, recall = ((right / side.clip(min=1)).sum(1) / orders for side in (written, wanted))
    return 5 * precision * recall / (4 * precision + recall).clip(min=1e-12)


# Each takes [examples, tallies] and [resamples, examples]. `Task.formula` says what the tallies are.
FORMULAS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "sum_of_ratios": lambda tallies, weights: _ratios(tallies, weights)[0].sum(1),
    "mean_of_ratios": _mean_of_ratios,
    "pearson": lambda tallies, weights: _correlation(tallies[:, 0], tallies[:, 1], weights),
    "spearman": lambda tallies, weights: _correlation(
        _ranks(tallies[:, 0], weights), _ranks(tallies[:, 1], weights), weights
    ),
    "matthews": _matthews,
    "bleu": _bleu,
    "chrf": _chrf,
}


def score_of(formula: str, tallies: np.ndarray) -> float:
    return float(FORMULAS[formula](tallies, np.ones((1, len(tallies))))[0])


def resample(
    formula: str, runs: Sequence[np.ndarray], resamples: int = RESAMPLES, groups: np.ndarray | None = None
) -> np.ndarray:
    """[runs, resamples]: each run's score on the same resamples of the examples, or of their `groups`, from 0."""
    if groups is None and len(runs[0]) > MANY_EXAMPLES and (found := _by_kind(formula, runs, resamples)) is not None:
        return found
    groups = np.arange(len(runs[0])) if groups is None else groups
    rng, size, parts = np.random.default_rng(0), int(groups.max()) + 1, []
    block = max(1, BLOCK_WEIGHTS // len(groups))
    for start in range(0, resamples, block):
        drawn = rng.integers(size, size=(min(block, resamples - start), size))
        weights = np.stack([np.bincount(row, minlength=size) for row in drawn]).astype(np.float64)[:, groups]
        parts.append(np.stack([FORMULAS[formula](tallies, weights) for tallies in runs]))
    return np.concatenate(parts, 1)


def _by_kind(formula: str, runs: Sequence[np.ndarray], resamples: int) -> np.ndarray | None:
    """The same, far sooner, by drawing how often each kind of example occurs. None if too few are alike."""
    whole = np.ascontiguousarray(np.hstack(runs), np.float64)
    _, firsts, counts = np.unique(whole.view(f"V{whole[0].nbytes}"), return_index=True, return_counts=True)
    if len(firsts) > MANY_EXAMPLES:
        return None
    weights = np.random.default_rng(0).multinomial(len(whole), counts / len(whole), resamples).astype(np.float64)
    return np.stack([FORMULAS[formula](tallies[firsts], weights) for tallies in runs])


@dataclass
class Sample:
    scores: np.ndarray  # [seeds]
    resampled: np.ndarray  # [seeds, resamples]; a single column where there are no tallies


@dataclass
class Estimate:
    """Interval and p are None where one seed leaves the spread unknown."""

    value: float
    low: float | None = None
    high: float | None = None
    p: float | None = None
    lasting: float = 0.0
    """The variance that the examples leave, however many seeds run."""
    per_seed: tuple[float, ...] = ()
    """The variance of one run of each side."""
    variance: float = 0.0
    of_examples: float = 0.0
    """The part of the variance that resampling them shows."""
    doubt: float = 0.0
    """The square of the variance over this gives the degrees of freedom."""


def _estimate(signs: Sequence[int], samples: Sequence[Sample]) -> Estimate:
    value = float(sum(sign * sample.scores.mean() for sign, sample in zip(signs, samples, strict=True)))
    if min(len(sample.scores) for sample in samples) < 2:
        return Estimate(value)
    variance = float(np.var(sum(sign * sample.resampled.mean(0) for sign, sample in zip(signs, samples, strict=True))))
    doubt, lasting, of_examples, per_seed = 0.0, variance, variance, []
    for sample in samples:
        seeds, spread = len(sample.scores), sample.scores.var(ddof=1)
        disagreement = (sample.resampled - sample.resampled.mean(0)).var(1).sum() / (seeds - 1)
        variance += max(0.0, spread - disagreement) / seeds
        lasting -= disagreement / seeds
        per_seed.append(float(max(spread, disagreement)))
        doubt += (per_seed[-1] / seeds) ** 2 / (seeds - 1)
    if variance < 1e-20:
        return Estimate(value, value, value, float(abs(value) < 1e-12))
    curve = stats.t(max(1.0, variance**2 / max(doubt, 1e-30)), scale=variance**0.5)
    half, p = float(curve.isf(LEVEL / 2)), float(2 * curve.sf(abs(value)))
    return Estimate(
        value, value - half, value + half, p, max(0, lasting), tuple(per_seed), variance, of_examples, doubt
    )


def mean(sample: Sample) -> Estimate:
    return _estimate([1], [sample])


def difference(system: Sample, baseline: Sample, *, paired_seeds: bool = False) -> Estimate:
    """With `paired_seeds`, run i of both sides trained on the same draw of the data."""
    if paired_seeds:
        return mean(Sample(system.scores - baseline.scores, system.resampled - baseline.resampled))
    return _estimate([1, -1], [system, baseline])


def over_examples(sample: Sample) -> Estimate:
    """For a single seed, whose own luck is then left out."""
    value, spread = float(sample.scores.mean()), float(sample.resampled.mean(0).std())
    if spread < 1e-10:
        return Estimate(value, value, value, float(abs(value) < 1e-12))
    half, p = float(stats.norm.isf(LEVEL / 2)) * spread, float(2 * stats.norm.sf(abs(value) / spread))
    return Estimate(value, value - half, value + half, p, spread**2, variance=spread**2, of_examples=spread**2)


def over_folds(scores: Sequence[float]) -> Estimate:
    """Folds share training rows, so their scores vary too little. This widens them as Nadeau and Bengio (2003) do."""
    values, count = np.array(scores), len(scores)
    widened = values.mean() + (values - values.mean()) * np.sqrt(1 + count / max(1, count - 1))
    return mean(Sample(widened, widened[:, None]))


def paired(formula: str, system: np.ndarray, baseline: np.ndarray, groups: np.ndarray | None = None) -> Estimate:
    """The gain of one run over another, from their tallies on the same examples."""
    first, second = resample(formula, [system, baseline], groups=groups)
    gain = score_of(formula, system) - score_of(formula, baseline)
    return over_examples(Sample(np.array([gain]), (first - second)[None]))


def holm(values: Sequence[float]) -> list[float]:
    """p values, corrected for being several."""
    order, corrected = np.argsort(values), np.empty(len(values))
    corrected[order] = np.maximum.accumulate(np.array(values)[order] * np.arange(len(values), 0, -1)).clip(max=1)
    return corrected.tolist()
