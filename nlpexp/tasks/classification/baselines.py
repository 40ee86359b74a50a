"""The commonest answer, and TF-IDF with a linear model."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.data.splits import sample
from nlpexp.tasks.classification.labels import MANY_CLASSES, LabelSpace, names_of, number_of
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.classification.word_counts import WordCounts, features, fit_terms
from nlpexp.tasks.shapes import Baseline

MAX_ROWS = 100_000
MAX_DECISIONS = 2_000_000  # rows times classes, since each class has a model of its own
BLOCK = 256

Answer = Callable[[Sequence[Text]], list[Any]]


def baselines(train: Sequence[Text], space: LabelSpace) -> dict[str, Baseline]:
    kind = space.problem
    counts = Counter(name for record in train for name in names_of(record))
    usual: Any
    if kind == "regression":
        name, usual = "mean", fmean(map(number_of, train))
    else:
        ranked = [label for label, _ in counts.most_common()]
        name, usual = "majority", ranked[0]
        if kind == "multi_label":
            usual = [label for label in ranked if 2 * counts[label] > len(train)] or ranked[:1]
    size = MAX_ROWS if kind == "regression" else min(MAX_ROWS, MAX_DECISIONS // min(len(counts), MANY_CLASSES // 10))
    answers = {name: lambda records: [usual] * len(records), "tfidf": _tfidf(sample(train, size=size, seed=0), space)}
    return {key: _as_baseline(answer) for key, answer in answers.items()}


def _as_baseline(answer: Answer) -> Baseline:
    return Baseline(lambda records, _: [{"label": label} for label in answer(records)])


def _tfidf(train: Sequence[Text], space: LabelSpace) -> Answer:
    if len(space.names) > MANY_CLASSES:
        return _nearest_centroid(train, space)
    model, names = WordCounts.fit(train, space), space.names

    def answer(records: Sequence[Text]) -> list[Any]:
        scores = model.scores(records)
        if space.problem == "regression":
            return scores[:, 0].tolist()
        if space.is_exclusive:
            return [names[index] for index in scores.argmax(1)]
        return [[names[index] for index in np.flatnonzero(row > 0)] for row in scores]

    return answer


def _nearest_centroid(train: Sequence[Text], space: LabelSpace) -> Answer:
    """Its weights stay sparse, however many classes there are."""
    from sklearn.preprocessing import MultiLabelBinarizer, normalize

    tfidf, binarizer = fit_terms(train), MultiLabelBinarizer(sparse_output=True)
    centroids = normalize(binarizer.fit_transform(map(names_of, train)).T @ features(tfidf, train)).T

    def answer(records: Sequence[Text]) -> list[Any]:
        rows = features(tfidf, records)
        blocks = ((rows[start : start + BLOCK] @ centroids).toarray() for start in range(0, len(records), BLOCK))
        names = [binarizer.classes_[index] for block in blocks for index in block.argmax(1)]
        return names if space.is_exclusive else [[name] for name in names]

    return answer
