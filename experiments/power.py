"""The report's test, intervals and advice, on simulated classifiers: `python experiments/power.py [WHAT…]`."""

import sys
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from nlpexp.runs.report import advice, intervals, ranges
from nlpexp.runs.scores import statistics

ACCURACY = 0.85
# Shares of the variance of an example's margin: common to all runs, a system's own, and a run's own.
COMMON, SYSTEM, RUN = 0.8, 0.1, 0.1


@dataclass
class Bench:
    """One test set and two systems. `seed_spread` is the standard deviation of a run's true accuracy."""

    rng: np.random.Generator
    accuracies: tuple[float, float]
    examples: int
    seed_spread: float

    def __post_init__(self) -> None:
        common, own = (self.rng.normal(size=(count, 1, self.examples)) for count in (1, 2))
        self.margins = COMMON**0.5 * common + SYSTEM**0.5 * own

    def right(self, seeds: int) -> np.ndarray:
        """[systems, seeds, examples], of new runs."""
        accuracies = np.array(self.accuracies)[:, None] + self.seed_spread * self.rng.normal(size=(2, seeds))
        margins = self.margins + RUN**0.5 * self.rng.normal(size=(2, seeds, self.examples))
        return margins < stats.norm.ppf(accuracies.clip(0, 1))[..., None]

    def samples(self, seeds: int) -> list[statistics.Sample]:
        right = self.right(seeds).reshape(-1, self.examples)
        resampled = statistics.resample("sum_of_ratios", [np.stack([row, np.ones(len(row))], 1) for row in right], 200)
        return list(map(statistics.Sample, np.split(right.mean(1), 2), np.split(resampled, 2)))

    def gap(self, seeds: int) -> statistics.Estimate:
        return statistics.difference(*self.samples(seeds))


def share_called_different(gap: float, *, seeds: int, examples: int, seed_spread: float, trials: int = 1000) -> float:
    """`gap` is the true difference in accuracy."""
    rng = np.random.default_rng(0)
    benches = (Bench(rng, (ACCURACY + gap, ACCURACY), examples, seed_spread) for _ in range(trials))
    return float(np.mean([bench.gap(seeds).p < statistics.LEVEL for bench in benches]))


def coverage(accuracy: float, *, seeds: int, examples: int, trials: int = 1000) -> tuple[float, float]:
    """How often the truth lies in the symmetric interval, and in the report's."""
    rng, hits = np.random.default_rng(0), []
    for _ in range(trials):
        plain = statistics.mean(Bench(rng, (accuracy, accuracy), examples, 0.005).samples(seeds)[0])
        hits.append(
            [own.low <= accuracy <= own.high for own in (plain, intervals.of_score(plain, ranges.SHARE, examples))]
        )
    return tuple(np.mean(hits, 0).tolist())


def advice_followed(gap: float, *, examples: int, seed_spread: float, trials: int = 300) -> dict[str, list[bool]]:
    """Whether new runs decide it: as many as were advised after three, or 100 where no number should.

    The advice is for a gap of a given size, so it is told the true one on the test set. All else is from the three.
    """
    rng, found = np.random.default_rng(0), {"seeds": [], "too small": []}
    for _ in range(trials):
        bench = Bench(rng, (ACCURACY + gap, ACCURACY), examples, seed_spread)
        if (first := bench.gap(3)).p < statistics.LEVEL:
            continue
        first = replace(first, value=float(-np.diff(bench.right(200).mean((1, 2)))[0]))
        first = advice.in_whole_units(first, examples)
        if advice.is_beyond_seeds(first, statistics.LEVEL):
            found["too small"].append(bench.gap(advice.MOST_SEEDS).p < statistics.LEVEL)
        elif seeds := advice.seeds_needed(first, statistics.LEVEL, 3):
            found["seeds"].append(bench.gap(seeds).p < statistics.LEVEL)
    return found


def show_power() -> None:
    for seed_spread in (0.0, 0.005, 0.02):
        for seeds in (3, 5):
            setting = {"seeds": seeds, "examples": 1000, "seed_spread": seed_spread}
            low, high = 0.0, 0.1
            while high - low > 0.001:
                middle = (low + high) / 2
                low, high = (middle, high) if share_called_different(middle, **setting) < 0.8 else (low, middle)
            print(f"{setting}: false alarms {share_called_different(0, **setting):.1%}; 80% power at {high:.3f}")


def show_coverage() -> None:
    for accuracy, examples in ((0.85, 20), (0.85, 300), (0.97, 20), (0.97, 300)):
        plain, own = coverage(accuracy, seeds=3, examples=examples)
        print(f"accuracy {accuracy} on {examples} examples: symmetric {plain:.1%}, the report's {own:.1%}")


def show_advice() -> None:
    for gap, seed_spread in ((0.005, 0.005), (0.015, 0.005), (0.02, 0.02)):
        found = advice_followed(gap, examples=1000, seed_spread=seed_spread)
        shares = "; ".join(f"{kind}: {sum(own)} of {len(own)} decided" for kind, own in found.items())
        print(f"gap {gap}, spread {seed_spread}: {shares}")


if __name__ == "__main__":
    works = {"power": show_power, "coverage": show_coverage, "advice": show_advice}
    for name in sys.argv[1:] or works:
        works[name]()
