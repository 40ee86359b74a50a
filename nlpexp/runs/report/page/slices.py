"""The parts of the data on which a model does worse than on the rest, by more than chance.

Each slice gets a one-sided permutation test, by the exact first three moments of its sum. Holm's method corrects for
trying them all.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from nlpexp.runs.report.results import Result
from nlpexp.runs.scores.statistics import LEVEL, holm

LEAST = 5  # rows or labels, in a slice and outside it

Rows = Sequence[dict[str, Any]]


@dataclass
class Slice:
    name: str
    members: np.ndarray
    """Positions among the rows; for a class, among the labels of their references."""
    label: str | None = None
    inside: float = 0.0
    outside: float = 0.0
    p: float = 1.0


@dataclass
class Measure:
    """A ratio of two sums."""

    name: str
    tops: np.ndarray
    bottoms: np.ndarray
    higher_is_better: bool = False

    def tested(self, slices: Sequence[Slice]) -> Iterator[Slice]:
        """Those that are large enough."""
        counts, tops, bottoms = self.bottoms > 0, self.tops, self.bottoms
        if (size := int(counts.sum())) < 2 * LEAST:
            return
        # Scaled so that a long row, which varies more, does not pass for a weak one.
        shortfalls = (tops - tops.sum() / bottoms.sum() * bottoms) / np.sqrt(np.where(counts, bottoms, 1))
        shortfalls = (shortfalls - shortfalls[counts].mean()) * counts * (-1 if self.higher_is_better else 1)
        spread = float(np.sqrt((shortfalls**2).sum() / size))
        skew = float((shortfalls**3).sum() / size) / max(spread**3, 1e-30)
        half_step = 0.5 / np.sqrt(bottoms[counts].mean()) if (tops % 1 == 0).all() else 0
        for one in slices:
            if not LEAST <= (inside := int(counts[one.members].sum())) <= size - LEAST:
                continue
            top, bottom = tops[one.members].sum(), bottoms[one.members].sum()
            one.inside, one.outside = top / bottom, (tops.sum() - top) / (bottoms.sum() - bottom)
            if spread > 1e-12 and (one.inside < one.outside) == self.higher_is_better:
                scale = np.sqrt(inside * (size - inside) / (size - 1))
                gap = (shortfalls[one.members].sum() - half_step) / (spread * scale)
                # Where the skew would shorten the tail, the curve ends too soon, and the normal one is safer.
                one.p = float(stats.pearson3.sf(gap, max(0, skew * (size - 2 * inside) / (size - 2) / scale)))
            yield one


def _measure(rows: Rows, run: Result) -> Measure:
    if rows[0].get("view") in ("labels", "spans"):
        errors = [sum(bool(match[2]) for match in row.get("matches", ())) for row in rows]
        return Measure("error rate", np.array(errors), np.array([len(row.get("matches", ())) for row in rows]))
    if run.summary.get("formula") == "sum_of_ratios" and len(rows[0]["tallies"]) == 2:
        tops, bottoms = np.array([row["tallies"] for row in rows], float).T
        return Measure(run.metric, tops, bottoms, run.summary["higher_is_better"])
    merits, ones = np.array([row["merit"] for row in rows], float), np.ones(len(rows))
    return Measure("mean error", -merits, ones) if merits.max() <= 0 else Measure("mean score", merits, ones, True)


def _of_rows(rows: Rows) -> Iterator[Slice]:
    if "words" in rows[0]:
        words, unseen = (np.array([row[key] for row in rows]) for key in ("words", "unseen"))
        (short, long), shares = np.quantile(words, [0.25, 0.75], method="lower"), unseen / words.clip(min=1)
        yield Slice(f"Long texts, of over {long:,} words", np.flatnonzero(words > long))
        yield Slice(f"Short texts, of up to {short:,} words", np.flatnonzero(words <= short))
        usual = np.ceil(100 * np.quantile(shares, 0.75)) / 100
        name = f"Texts with over {usual:.0%} unseen words" if usual else "Texts with unseen words"
        yield Slice(name, np.flatnonzero(shares > usual))
    cells = defaultdict(list)
    for index, row in enumerate(rows):
        for cell in row.get("columns", {}).items():
            cells[cell].append(index)
    for (column, value), members in cells.items():
        yield Slice(f"{column}: {value or '(empty)'}", np.array(members))


def _of_classes(rows: Rows) -> Iterator[Slice]:
    matches = [match for row in rows for match in row.get("matches", ()) if match[0] is not None]
    places = defaultdict(list)
    for index, match in enumerate(matches):
        places[match[0]].append(index)
    missed = Measure("", np.array([bool(match[2]) for match in matches], float), np.ones(len(matches)))
    return missed.tested([Slice(f"Label: {label}", np.array(some), label) for label, some in places.items()])


def weak_slices(rows: Rows, run: Result) -> tuple[list[Slice], str, int]:
    """The surest first; the name of their measure; and how many were tested."""
    measure = _measure(rows, run)
    tested = [*_of_classes(rows), *measure.tested(list(_of_rows(rows)))]
    for one, p in zip(tested, holm([one.p for one in tested]) if tested else (), strict=True):
        one.p = p
    return sorted((one for one in tested if one.p < LEVEL), key=lambda one: one.p), measure.name, len(tested)
