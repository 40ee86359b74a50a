"""Confidences that mean what they say: the temperature and the thresholds from dev, and the scores that judge them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, log_softmax

from nlpexp.tasks.shapes import Scores

BINS = 15
COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 1.0)
TEMPERATURES = (0.05, 100.0)
LEAST_POSITIVES = 20  # on dev, to tune a threshold on


@dataclass(frozen=True)
class Calibration:
    """All that is fitted on dev. In its methods, `logits` and `truth` are [rows, labels], before any temperature."""

    temperature: float = 1.0
    floor: float | None = None
    thresholds: list[float] | None = None
    word_weight: float = 0.0
    """Of the word counts, beside the model's logits before the temperature."""

    def keeping(self, *, temperature: bool, floor: bool) -> "Calibration":
        """A floor holds only at its temperature."""
        if not temperature or self.word_weight:  # the word counts are fitted anew
            return Calibration(thresholds=self.thresholds)
        return self if floor else replace(self, floor=None)

    def refitted(self, logits: np.ndarray, truth: np.ndarray, unknown: float, *, exclusive: bool) -> "Calibration":
        temperature, floor = fit_temperature(logits, truth, exclusive=exclusive), None
        if unknown and truth.any():
            temperature, floor = fit_floor(logits, truth, temperature, unknown)
        return replace(self, temperature=temperature, floor=floor)

    def for_wider_logits(self, factor: float) -> "Calibration":
        """The same confidences from logits that spread so many times as far."""
        temperature, word_weight = (float(f"{x * factor:.4g}") for x in (self.temperature, self.word_weight))
        return replace(self, temperature=temperature, word_weight=word_weight)

    def with_thresholds(self, logits: np.ndarray, truth: np.ndarray) -> "Calibration":
        return replace(self, thresholds=fit_thresholds(expit(logits / self.temperature), truth))


def fit_temperature(logits: np.ndarray, truth: np.ndarray, *, exclusive: bool) -> float:
    """The likeliest one (Guo et al., 2017). Both arrays are [rows, labels].

    The truth is softened by one row in all, as Platt did, so that a small dev with no error gives no certainty.
    """
    from scipy.optimize import minimize_scalar

    known = truth.any(1) | (not exclusive)  # no temperature helps a label that train lacks
    logits, truth = logits[known], truth[known]
    if not len(truth):
        return 1.0
    doubt = 1 / ((len(truth) if exclusive else truth.size) + 2)
    soft = truth * (1 - doubt) + doubt / (truth.shape[1] if exclusive else 2)

    def loss(log_temperature: float) -> float:
        scaled = logits / math.exp(log_temperature)
        return (-soft * log_softmax(scaled, 1) if exclusive else np.logaddexp(0, scaled) - soft * scaled).sum()

    return float(f"{math.exp(minimize_scalar(loss, bounds=np.log(TEMPERATURES), options={'xatol': 1e-7}).x):.6g}")


def fit_floor(logits: np.ndarray, truth: np.ndarray, temperature: float, unknown: float) -> tuple[float, float]:
    """The likeliest temperature and floor, if the share `unknown` of inputs fits no class and should get even chances.

    A softmax sees only the logits' differences. With a floor, their being low counts too. A dev row without its own
    class's logit stands in for such an input.
    """
    from scipy.optimize import minimize

    logits, truth = logits[truth.any(1)], truth[truth.any(1)]
    doubt = 1 / (len(truth) + 2)
    soft, strangers = truth * (1 - doubt) + doubt / truth.shape[1], np.where(truth, -np.inf, logits)

    def loss(point: np.ndarray) -> float:
        known, others = (log_softmax(with_floor(x / math.exp(point[0]), point[1]), 1) for x in (logits, strangers))
        return -(1 - unknown) * (soft * known).sum(1).mean() - unknown * others.mean()

    start = [math.log(temperature), logits.mean() / temperature]
    best = minimize(loss, start, bounds=[np.log(TEMPERATURES), (None, None)], tol=1e-12).x
    return float(f"{math.exp(best[0]):.4g}"), round(float(best[1]), 3)


def with_floor(logits: np.ndarray, floor: float | None) -> np.ndarray:
    return logits if floor is None else np.logaddexp(logits, floor)


def _best_cut(chances: np.ndarray, truth: np.ndarray) -> float:
    """The threshold with the best F1, halfway between two neighbouring chances."""
    order = np.argsort(-chances, kind="stable")
    ranked = np.append(chances[order], 0)
    f1 = 2 * truth[order].cumsum() / (truth.sum() + np.arange(1, len(order) + 1))
    best = np.where(ranked[:-1] - ranked[1:] > 1e-5, f1, -1).argmax()
    return round(float(ranked[best] + ranked[best + 1]) / 2, 6)


def fit_thresholds(chances: np.ndarray, truth: np.ndarray) -> list[float]:
    """One for all labels, and its own for a label with enough rows, unless that lowers F1 over all decisions."""
    if truth.sum() < LEAST_POSITIVES:
        return [0.5] * truth.shape[1]
    shared = [_best_cut(chances.ravel(), truth.ravel())] * truth.shape[1]
    separate = [
        _best_cut(chances[:, label], truth[:, label]) if truth[:, label].sum() >= LEAST_POSITIVES else threshold
        for label, threshold in enumerate(shared)
    ]
    return max(
        separate, shared, key=lambda cuts: (truth & (chances >= cuts)).sum() / (truth.sum() + (chances >= cuts).sum())
    )


def calibration_error(confidences: Sequence[float], right: Sequence[bool]) -> float:
    """The gap between confidence and accuracy, averaged over bins of equal width by their rows."""
    given = np.array(confidences, float)
    bins = np.ceil(given * BINS).astype(int).clip(min=1)
    return float(np.abs(np.bincount(bins, given - right)).sum() / max(1, len(given)))


def score_confidences(confidences: Sequence[float], right: Sequence[bool], abstain_below: float | None) -> Scores:
    """`accuracy_at_coverage/0.9` is that of the most confident nine tenths."""
    given, hits = np.array(confidences), np.array(right)
    ranked = hits[np.argsort(-given, kind="stable")]
    scores = {"calibration_error": calibration_error(confidences, right)}
    if abstain_below is not None:
        answered = given >= abstain_below
        scores["coverage"] = float(answered.mean())
        scores |= {"answered_accuracy": float(hits[answered].mean())} if answered.any() else {}
    return scores | {
        f"accuracy_at_coverage/{share:g}": float(ranked[: math.ceil(round(share * len(ranked), 6))].mean())
        for share in COVERAGES
    }
