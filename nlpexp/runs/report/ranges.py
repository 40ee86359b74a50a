"""Keeps an interval to the values that its score can take.

Cutting off what lies outside loses no coverage, since the truth is never there.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # with SciPy, which `--help` and a sweep's first job should not wait for
    from nlpexp.runs.scores.statistics import Estimate


class Range(NamedTuple):
    low: float
    high: float

    @property
    def of_differences(self) -> Range:
        return Range(self.low - self.high, self.high - self.low)


SHARE, CORRELATION = Range(0.0, 1.0), Range(-1.0, 1.0)
POSITIVE, ANY = Range(0.0, math.inf), Range(-math.inf, math.inf)
USUAL = {
    "accuracy|f1|precision|recall|mrr|hits|exact_match|valid_json|bleu|chrf|rougeL": SHARE,
    "pearson|spearman|matthews|mcc": CORRELATION,
    "loss|error|wer|cer|mse|mae|rmse|ece": POSITIVE,
}


def by_name(score: str) -> Range:
    return next((usual for words, usual in USUAL.items() if re.search(rf"(^|_)({words})($|[_@/])", score)), ANY)


def range_of(score: str, scores: Sequence[float]) -> Range:
    """By its name, unless these values show that a user's task means something else by it."""
    usual = by_name(score)
    return usual if all(usual.low - 1e-9 <= score <= usual.high + 1e-9 for score in scores) else ANY


def cut_to(estimate: Estimate, bounds: Range) -> Estimate:
    if estimate.low is None or estimate.high is None:
        return estimate
    return replace(estimate, low=max(estimate.low, bounds.low), high=min(estimate.high, bounds.high))
