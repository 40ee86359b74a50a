"""A record's logits, read as labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logsumexp, softmax

from nlpexp.errors import ConfigError
from nlpexp.tasks.classification.confidence import Calibration, with_floor
from nlpexp.tasks.classification.labels import MANY_CLASSES, TOP_CLASSES, LabelSpace, number_of
from nlpexp.tasks.classification.records import Text, name_of
from nlpexp.tasks.shapes import Doubt, Prediction


def over_windows(outputs: Sequence[np.ndarray]) -> np.ndarray:
    return np.array(outputs, np.float64).mean(0)


def by_record(outputs: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """[records, labels], from each record's windows."""
    return np.array([windows[0] if len(windows) == 1 else over_windows(windows) for windows in outputs], np.float64)


def _rounded(chances: np.ndarray) -> np.ndarray:
    return chances.astype(np.float64).round(4)


def _probabilities(logits: np.ndarray, chances: np.ndarray, labels: Sequence[str]) -> list[dict[str, float]]:
    if len(labels) <= MANY_CLASSES:
        return [dict(zip(labels, row, strict=False)) for row in chances.tolist()]
    rows = []
    for own, row in zip(logits, chances, strict=True):
        shown = np.argpartition(-own, TOP_CLASSES)[:TOP_CLASSES]
        rows.append({labels[index]: float(row[index]) for index in shown[np.lexsort((shown, -own[shown]))].tolist()})
    return rows


def rows_from(
    ids: Sequence[str | int],
    logits: np.ndarray,
    space: LabelSpace,
    fit: Calibration,
    threshold: float | None,
    abstain_below: float | None,
    probabilities: bool = True,
) -> list[Prediction]:
    """The [records, labels] logits are at the temperature already. A `threshold` overrules those of dev."""
    if space.problem == "regression":
        return [{"id": id, "label": round(value, 6)} for id, value in zip(ids, logits[:, 0].tolist(), strict=True)]
    if space.is_exclusive:
        logits = with_floor(logits, fit.floor)
        chances = torch.from_numpy(logits).softmax(1).numpy()  # scipy's takes a tenth of a static model's time
        rows = _one_label(ids, logits.argmax(1), chances, space, abstain_below)
    else:
        chances = expit(logits)
        rows = _several_labels(ids, chances, space, threshold or fit.thresholds or 0.5)
    if probabilities:
        for row, own in zip(rows, _probabilities(logits, _rounded(chances), space.names), strict=True):
            row["probabilities"] = own
    return rows


def _one_label(
    ids: Sequence[str | int], best: np.ndarray, chances: np.ndarray, space: LabelSpace, abstain_below: float | None
) -> list[Prediction]:
    names, spellings, confidences = space.names, space.spellings, _rounded(chances[np.arange(len(best)), best])
    rows: list[Prediction] = [
        {"id": id, "label": spellings[names[index]], "confidence": confidence}
        for id, index, confidence in zip(ids, best.tolist(), confidences.tolist(), strict=True)
    ]
    if abstain_below is not None:
        for row in rows:
            row |= {"guess": row["label"]} | ({"label": None} if row["confidence"] < abstain_below else {})
    return rows


def _several_labels(
    ids: Sequence[str | int], chances: np.ndarray, space: LabelSpace, thresholds: float | list[float]
) -> list[Prediction]:
    rows = []
    for id, own, applies in zip(ids, chances, chances >= thresholds, strict=True):
        labels = [space.spellings[space.names[label]] for label in np.flatnonzero(applies).tolist()]
        rows.append({"id": id, "label": labels, "confidence": _rounded(own[applies]).tolist()})
    return rows


def soft(logits: np.ndarray, space: LabelSpace) -> np.ndarray:
    """[labels]: the chances, or the number."""
    return logits if space.problem == "regression" else softmax(logits) if space.is_exclusive else expit(logits)


def guess_of(row: Prediction) -> Any:
    """Its label, also where it abstains."""
    return row.get("guess", row["label"])


def unsureness(row: Prediction, space: LabelSpace) -> float:
    """By the margin between the two best classes, or else by the label that is most open."""
    if space.problem == "regression":
        raise ConfigError("This run predicts numbers, and cannot tell which it is unsure of. Label rows at random.")
    chances = np.sort(list(row["probabilities"].values()))
    return float(1 - (chances[-1] - chances[-2] if space.is_exclusive else np.abs(2 * chances - 1).min()))


def doubt(record: Text, logits: np.ndarray, row: Prediction, space: LabelSpace) -> Doubt:
    if space.problem == "regression":
        score = abs(number_of(record) - guess_of(row))
    else:
        score = _disbelief(logits, space.truth_of(record), exclusive=space.is_exclusive)
    return Doubt(record.both_texts, record.label, guess_of(row), round(score, 12))


def _disbelief(logits: np.ndarray, given: np.ndarray, *, exclusive: bool) -> float:
    """From 0 to 1, and above a half where the model would answer otherwise than the `given` labels."""
    if not exclusive:
        return float(np.abs(expit(logits) - given).max())
    # By the ratio of the chances: a hard row's label is the runner-up, and a wrong one is nowhere near.
    return float(expit(logits[~given].max() - logits[given].max(initial=-np.inf)))


def odds_lost(logits: np.ndarray, row: Prediction, space: LabelSpace) -> list[float]:
    """`logits` is [1 + others, labels], with the whole input first. Each other's fall in the log odds of `row`."""
    if space.problem == "regression":
        return np.abs(logits[0, 0] - logits[1:, 0]).tolist()
    guess = guess_of(row)
    chosen = [space.names.index(name_of(label)) for label in (guess if isinstance(guess, list) else [guess])]
    if space.is_exclusive:
        odds = logits[:, chosen[0]] - logsumexp(np.delete(logits, chosen[0], 1), 1)
    else:  # where no label is chosen, the odds against the nearest
        odds = logits[:, chosen].mean(1) if chosen else -logits[:, logits[0].argmax()]
    return (odds[0] - odds[1:]).tolist()
