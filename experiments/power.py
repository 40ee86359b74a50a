"""How often the report's test calls two simulated classifiers different: `python experiments/power.py`."""

import numpy as np
from scipy import stats

from nlpexp.studies import statistics

ACCURACY = 0.85
# Shares of the variance of an example's margin: common to all runs, a system's own, and a run's own.
COMMON, SYSTEM, RUN = 0.8, 0.1, 0.1


def share_called_different(gap: float, *, seeds: int, examples: int, seed_spread: float, trials: int = 1000) -> float:
    """`gap` is the true difference in accuracy, and `seed_spread` the standard deviation of a run's true accuracy."""
    rng, called = np.random.default_rng(0), 0
    for _ in range(trials):
        accuracies = ACCURACY + np.array([[gap], [0]]) + seed_spread * rng.normal(size=(2, seeds))
        shapes = {(1, 1, examples): COMMON, (2, 1, examples): SYSTEM, (2, seeds, examples): RUN}
        margins = sum(share**0.5 * rng.normal(size=shape) for shape, share in shapes.items())
        right = (margins < stats.norm.ppf(accuracies.clip(0, 1))[..., None]).reshape(-1, examples)
        tallies = [np.stack([row, np.ones(examples)], 1) for row in right]
        resampled = statistics.resample("sum_of_ratios", tallies, 200)
        samples = map(statistics.Sample, np.split(right.mean(1), 2), np.split(resampled, 2))
        called += statistics.difference(*samples).p < statistics.LEVEL
    return called / trials


if __name__ == "__main__":
    for seed_spread in (0.0, 0.005, 0.02):
        for seeds in (3, 5):
            setting = {"seeds": seeds, "examples": 1000, "seed_spread": seed_spread}
            low, high = 0.0, 0.1
            while high - low > 0.001:
                middle = (low + high) / 2
                low, high = (middle, high) if share_called_different(middle, **setting) < 0.8 else (low, middle)
            print(f"{setting}: false alarms {share_called_different(0, **setting):.1%}; 80% power at {high:.3f}")
