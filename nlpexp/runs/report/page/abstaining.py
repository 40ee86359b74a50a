"""Limits for `task.abstain_below`, from held-out rows. Test has no part in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpexp.runs.report import intervals, ranges
from nlpexp.runs.scores.statistics import Estimate

SHARES = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.3)
LEAST_ANSWERED = 10  # rows


@dataclass
class Limit:
    confidence: float
    answered: float
    accuracy: float
    interval: tuple[float | None, float | None]
    is_advised: bool = False
    """It is the lowest that halves the share of errors."""


def limits(rows: Sequence[dict[str, Any]]) -> list[Limit]:
    """From the lowest, which answers all. Empty for a task that does not abstain."""
    if not rows or any("confidence" not in row for row in rows):
        return []
    given = np.array([row["confidence"] for row in rows])
    right = np.array([row["expected"] == row["found"] for row in rows])
    ranked, found = np.sort(given)[::-1], dict[int, Limit]()
    for share in SHARES:
        cut = float(ranked[math.ceil(round(share * len(rows), 6)) - 1]) if share < 1 else 0.0
        hits = right[given >= cut]
        if len(hits) not in found and (len(hits) >= LEAST_ANSWERED or not found):
            accuracy = float(hits.mean())
            variance = accuracy * (1 - accuracy) / len(hits)
            plain = Estimate(accuracy, accuracy, accuracy, variance=variance, of_examples=variance)
            ends = intervals.of_score(plain, ranges.SHARE, len(hits))
            found[len(hits)] = Limit(cut, len(hits) / len(rows), accuracy, (ends.low, ends.high))
    wrong = 1 - right.mean()
    if wrong and (advised := next((one for one in found.values() if 1 - one.accuracy <= wrong / 2), None)):
        advised.is_advised = True
    return list(found.values())
