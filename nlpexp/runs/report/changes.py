"""The examples on which a system does better or worse than the table's first system."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.runs.report.grouping import System

SHOWN = 100

Answers = Sequence[dict[str, Any]]
"""One example's rows of review, from each run of a system."""


def changes(system: System, base: System) -> dict[str, Any]:
    """Over all seeds, the largest changes first."""
    merits, other = (np.array([[row["merit"] for row in run.review] for run in side.runs]) for side in (system, base))
    gains, found = (merits.mean(0) - other.mean(0)).round(9), dict[str, Any]()
    for name, sign in (("fixed", 1), ("broken", -1)):
        order = [index for index in np.argsort(-sign * gains, kind="stable").tolist() if sign * gains[index] > 0]
        pairs = ([[run.review[index] for run in side.runs] for side in (system, base)] for index in order[:SHOWN])
        found |= {f"{name}_count": len(order), name: [_shown(*pair, sign=sign) for pair in pairs]}
    return found


def _shown(answers: Answers, other: Answers, *, sign: int) -> dict[str, Any]:
    """The answers that make the difference, even where most seeds of both sides agree."""
    level = sign * fmean(row["merit"] for row in other)
    answer = _commonest([row for row in answers if sign * row["merit"] > level])
    against = _commonest([row for row in other if sign * row["merit"] < sign * answer["merit"]])
    return {key: answer[key] for key in ("id", "place", "text", "expected", "found") if key in answer} | {
        "baseline": against["found"],
        "runs": sum(row["found"] == answer["found"] for row in answers),
        "baseline_runs": sum(row["found"] == against["found"] for row in other),
    }


def _commonest(rows: Answers) -> dict[str, Any]:
    counts = Counter(str(row["found"]) for row in rows)
    return max(rows, key=lambda row: counts[str(row["found"])])
