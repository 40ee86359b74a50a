"""The interval of one system's score.

A symmetric one fails for a share near 0 or 1, where the examples vary far less than they would at the values that it
rules out. So each value is tested with the variance that it would have, as in Wilson's interval. That is also how a
rival with this score would be tested, so the interval and the verdicts agree.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import optimize, special

from nlpexp.runs.report import ranges
from nlpexp.runs.scores.statistics import LEVEL, Estimate

STEPS = np.geomspace(1e-9, 1, 200)  # of the way from a score to the end of its range


def of_score(estimate: Estimate, bounds: ranges.Range, examples: int) -> Estimate:
    """`examples` is 0 if it is not known."""
    if bounds == ranges.SHARE and estimate.low is not None:
        estimate = replace(estimate, low=_end(estimate, 0.0, examples), high=_end(estimate, 1.0, examples))
    elif estimate.low == estimate.high:  # a few rows that all score the same give no certainty
        estimate = Estimate(estimate.value)
    return ranges.cut_to(estimate, bounds)


def _end(estimate: Estimate, edge: float, examples: int) -> float:
    share, spread = estimate.value, estimate.value * (1 - estimate.value)
    varies = min(spread, estimate.of_examples) > 1e-12
    weight = estimate.of_examples / spread if varies else 1 / examples if examples else 0.0  # of one example

    def excess(value: Any) -> Any:
        variance = estimate.variance + weight * np.maximum(0, value * (1 - value) - spread)
        freedom = np.clip(variance**2 / max(estimate.doubt, 1e-40), 1, 1e9)
        return abs(value - share) - special.stdtrit(freedom, 1 - LEVEL / 2) * np.sqrt(variance)

    values = share + (edge - share) * STEPS
    if not len(refused := np.flatnonzero(excess(values) > 0)):
        return edge
    return float(optimize.brentq(excess, values[refused[0] - 1], values[refused[0]])) if refused[0] else share
