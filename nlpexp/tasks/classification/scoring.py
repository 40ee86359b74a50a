"""Scores by scikit-learn and SciPy. A label that train lacks counts as a class that is never predicted.

They are imported on use, since prediction has no need of the time and memory that they take.
"""

import math
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from operator import eq
from typing import Any

import numpy as np

from nlpexp.tasks.classification.answers import guess_of
from nlpexp.tasks.classification.confidence import calibration_error, score_confidences
from nlpexp.tasks.classification.labels import MANY_CLASSES, LabelSpace, names_of, number_of
from nlpexp.tasks.classification.records import Text, name_of
from nlpexp.tasks.shapes import Prediction, Review, Scores, matched_labels

FORMULAS = {"pearson": "pearson", "spearman": "spearman", "matthews": "matthews", "macro_f1": "mean_of_ratios"}

Sides = tuple[list[Any], list[Any]]


def sides_of(space: LabelSpace, records: Sequence[Text], predictions: Sequence[Prediction]) -> Sides:
    """References and predictions: numbers, names, or lists of names."""
    guesses = list(map(guess_of, predictions))
    if space.problem == "regression":
        return list(map(number_of, records)), guesses
    if space.is_exclusive:
        return [names_of(record)[0] for record in records], list(map(name_of, guesses))
    return list(map(names_of, records)), [list(map(name_of, guess)) for guess in guesses]


def selectable(space: LabelSpace) -> dict[str, bool]:
    if space.problem == "regression":
        return {"spearman": True, "pearson": True, "mse": False}
    if not space.is_exclusive:
        return dict.fromkeys(["f1", "macro_f1", "accuracy"], True)
    return dict.fromkeys(["accuracy", "macro_f1", "matthews"], True) | ({} if space.positive is None else {"f1": True})


def score(
    space: LabelSpace, records: Sequence[Text], predictions: Sequence[Prediction], abstain_below: float | None
) -> Scores:
    sides = sides_of(space, records, predictions)
    if space.problem == "regression":
        return score_regression(*sides)
    scores = score_single(*sides, space.positive) if space.is_exclusive else score_multiple(*sides)
    if not all("confidence" in row for row in predictions):  # a baseline's rows have none
        return scores
    given = [row["confidence"] for row in predictions]
    if space.is_exclusive:
        return scores | score_confidences(given, list(map(eq, *sides)), abstain_below)
    right = [label in gold for gold, guesses in zip(*sides, strict=True) for label in guesses]
    return scores | {"calibration_error": calibration_error([x for some in given for x in some], right)}


def metric_inputs(space: LabelSpace, records: Sequence[Text], predictions: Sequence[Prediction]) -> Sides:
    """Predictions and then references, as the `evaluate` library takes them."""
    gold, guesses = sides_of(space, records, predictions)
    if space.problem == "multi_label":
        gold, guesses = ([[int(name in names) for name in space.names] for names in side] for side in (gold, guesses))
    elif space.is_exclusive:
        index_of = {name: index for index, name in enumerate(dict.fromkeys([*space.names, *gold]))}
        gold, guesses = ([index_of[name] for name in side] for side in (gold, guesses))
    return guesses, gold


def score_single(gold: Sequence[str], predicted: Sequence[str], positive: str | None) -> Scores:
    """`f1` is that of the `positive` label, where the task has one."""
    from sklearn import metrics

    names = sorted({*gold, *predicted})
    details = _per_class(gold, predicted, names, names)
    with warnings.catch_warnings(action="ignore"):  # about a single class in the sample, or very many
        scores = {
            "accuracy": float(metrics.accuracy_score(gold, predicted)),
            "macro_f1": float(np.mean([details[f"f1/{name}"] for name in names])),
            "matthews": _matthews(gold, predicted),
        }
    scores |= {} if positive is None else {"f1": details.get(f"f1/{positive}", 0.0)}
    confusion = sorted(Counter(zip(gold, predicted, strict=True)).items())
    return scores | details | {f"confusion/{true}/{guess}": count for (true, guess), count in confusion}


def _matthews(gold: Sequence[str], predicted: Sequence[str]) -> float:
    """From the confusion matrix's margins. scikit-learn builds all of it, which is 3.2 GB for 20,000 classes."""
    true, guessed, size = Counter(gold), Counter(predicted), len(gold)
    right = sum(a == b for a, b in zip(gold, predicted, strict=True))
    spread = math.prod(size**2 - sum(count**2 for count in side.values()) for side in (true, guessed))
    return (right * size - sum(true[name] * guessed[name] for name in true)) / math.sqrt(spread) if spread else 0.0


def score_multiple(gold: Sequence[Sequence[str]], predicted: Sequence[Sequence[str]]) -> Scores:
    """`accuracy` asks for the exact set; `f1` is over all decisions."""
    from sklearn import metrics
    from sklearn.preprocessing import MultiLabelBinarizer

    names = sorted({name for side in (gold, predicted) for labels in side for name in labels})
    # Two spare columns: scikit-learn would read a table of one column as a binary problem.
    binarizer = MultiLabelBinarizer(classes=[*names, 0, 1], sparse_output=True)
    true, guess = (binarizer.fit_transform(side) for side in (gold, predicted))
    details = _per_class(true, guess, list(range(len(names))), names) if names else {}
    return {
        "f1": float(metrics.f1_score(true, guess, average="micro", zero_division=0)),
        "macro_f1": float(np.mean([details[f"f1/{name}"] for name in names] or [0])),
        "accuracy": float(metrics.accuracy_score(true, guess)),
    } | details


def _per_class(gold: Any, predicted: Any, labels: list[Any], names: list[str]) -> Scores:
    from sklearn import metrics

    with warnings.catch_warnings(action="ignore"):
        columns = metrics.precision_recall_fscore_support(gold, predicted, labels=labels, zero_division=0)
    kinds = ("precision", "recall", "f1", "support")
    return {
        f"{kind}/{name}": value
        for kind, column in zip(kinds, columns, strict=True)
        for name, value in zip(names, column.tolist(), strict=True)
    }


def score_regression(gold: Sequence[float], predicted: Sequence[float]) -> Scores:
    """A correlation with something constant is reported as 0."""
    from scipy import stats

    varies = len(set(gold)) > 1 and len(set(predicted)) > 1
    return {
        "spearman": float(stats.spearmanr(gold, predicted).statistic) if varies else 0.0,
        "pearson": float(stats.pearsonr(gold, predicted).statistic) if varies else 0.0,
        "mse": float(np.mean(np.subtract(gold, predicted) ** 2)),
    }


def review(
    space: LabelSpace, records: Sequence[Text], predictions: Sequence[Prediction], metric: str
) -> Iterator[Review]:
    names = sorted({*space.names, *(name for record in records for name in names_of(record))})
    labels = {name: index for index, name in enumerate(names)}
    if metric == "macro_f1" and len(labels) > MANY_CLASSES:  # each record would have two tallies a class
        return
    for record, row, gold, guess in zip(records, predictions, *sides_of(space, records, predictions), strict=True):
        if space.problem == "multi_label":
            merit, shown = -float(len(set(gold) ^ set(guess))), [", ".join(side) for side in (gold, guess)]
        else:
            merit = float(gold == guess) if space.is_exclusive else -abs(gold - guess)
            shown = [str(gold), str(guess)]
        found = Review(
            tallies(gold, guess, metric, labels, space.positive), merit, record.both_texts, shown[0], shown[1], "graded"
        )
        if space.problem != "regression":
            found.view, found.matches = "labels", matched_labels(gold, guess)
            found.confidence = row.get("confidence") if space.is_exclusive else None
        yield found


def tallies(gold: Any, predicted: Any, metric: str, labels: Mapping[str, int], positive: str | None) -> list[float]:
    """Of one record: two numbers, two names, or two lists of names. `labels` numbers all that occur."""
    if isinstance(gold, float):
        return [(gold - predicted) ** 2, 1] if metric == "mse" else [gold, predicted]
    if metric == "matthews":
        return [labels[gold], labels[predicted]]
    true, guessed = (set(side) if isinstance(side, list) else {side} for side in (gold, predicted))
    if metric == "accuracy":
        return [int(true == guessed), 1]
    groups = (
        [{label} for label in labels]
        if metric == "macro_f1"
        else [true | guessed if isinstance(gold, list) else {positive}]
    )
    return [n for some in groups for n in (2 * len(true & guessed & some), len(true & some) + len(guessed & some))]
