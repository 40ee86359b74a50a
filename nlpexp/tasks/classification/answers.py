"""A record's logits, read as labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from nlpexp.tasks.classification.labels import MANY_CLASSES, TOP_CLASSES
from nlpexp.tasks.classification.records import Label
from nlpexp.tasks.shapes import Prediction


def over_windows(outputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.array(outputs, np.float64).mean(0)


def _probabilities(logits: np.ndarray, chances: np.ndarray, labels: Sequence[str]) -> Prediction:
    shown = np.arange(len(logits))
    if len(logits) > MANY_CLASSES:
        shown = np.argpartition(-logits, TOP_CLASSES)[:TOP_CLASSES]
        shown = shown[np.lexsort((shown, -logits[shown]))]
    return {"probabilities": dict(zip((labels[i] for i in shown.tolist()), chances[shown].tolist(), strict=True))}


def one_label(
    logits: np.ndarray, labels: Sequence[str], spellings: Mapping[str, Label], abstain_below: float | None
) -> Prediction:
    chances, best = softmax(logits).round(4), int(logits.argmax())
    row: Prediction = {"label": spellings[labels[best]], "confidence": float(chances[best])}
    if abstain_below is not None:
        row |= {"guess": row["label"]} | ({"label": None} if row["confidence"] < abstain_below else {})
    return row | _probabilities(logits, chances, labels)


def several_labels(
    logits: np.ndarray, labels: Sequence[str], spellings: Mapping[str, Label], thresholds: float | list[float]
) -> Prediction:
    chosen, chances = np.flatnonzero(expit(logits) >= thresholds), expit(logits).round(4)
    row = {"label": [spellings[labels[i]] for i in chosen.tolist()], "confidence": chances[chosen].tolist()}
    return row | _probabilities(logits, chances, labels)


def guess_of(row: Prediction) -> Any:
    """Its label, also where it abstains."""
    return row.get("guess", row["label"])


def disbelief(logits: np.ndarray, given: np.ndarray, *, exclusive: bool) -> float:
    """From 0 to 1, and above a half where the model would answer otherwise than the `given` labels."""
    if not exclusive:
        return float(np.abs(expit(logits) - given).max())
    # By the ratio of the chances: a hard row's label is the runner-up, and a wrong one is nowhere near.
    return float(expit(logits[~given].max() - logits[given].max(initial=-np.inf)))
