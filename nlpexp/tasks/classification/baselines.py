"""The commonest answer, and TF-IDF with a linear model."""

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from nlpexp.data.splits import sample
from nlpexp.tasks.classification.labels import MANY_CLASSES, names_of, number_of
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.lexical import fit_tfidf
from nlpexp.tasks.shapes import Baseline

MAX_ROWS = 100_000
MAX_DECISIONS = 2_000_000  # rows times classes, since each class has a model of its own
BLOCK = 256

Answer = Callable[[Sequence[Text]], list[Any]]


def baselines(train: Sequence[Text], kind: str) -> dict[str, Baseline]:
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
    answers = {name: lambda records: [usual] * len(records), "tfidf": _tfidf(sample(train, size=size, seed=0), kind)}
    return {key: _as_baseline(answer) for key, answer in answers.items()}


def _as_baseline(answer: Answer) -> Baseline:
    return Baseline(lambda records, _: [{"label": label} for label in answer(records)])


def _tfidf(train: Sequence[Text], kind: str) -> Answer:
    from scipy import sparse
    from sklearn.linear_model import Ridge
    from sklearn.multiclass import OneVsRestClassifier
    from sklearn.preprocessing import MultiLabelBinarizer, normalize
    from sklearn.svm import LinearSVC

    tfidf = fit_tfidf([text for record in train for text in (record.text, record.pair) if text is not None])

    def features(records: Sequence[Text]) -> Any:
        first = tfidf.transform([record.text for record in records])
        if train[0].pair is None:
            return first
        second = tfidf.transform([record.pair or "" for record in records])
        shared = first.multiply(second)
        return sparse.hstack([abs(first - second), shared, sparse.csr_matrix(shared.sum(1))], "csr")

    if kind == "regression":
        line = Ridge(solver="sparse_cg").fit(features(train), list(map(number_of, train)))
        return lambda records: line.predict(features(records)).tolist()
    binarizer = MultiLabelBinarizer(sparse_output=True)
    members = binarizer.fit_transform(list(map(names_of, train)))
    names: list[str] = binarizer.classes_.tolist()
    if len(names) > MANY_CLASSES or len(names) < 2:  # the nearest centroid, whose weights stay sparse
        centroids = normalize(members.T @ features(train)).T if names else None

        def nearest(records: Sequence[Text]) -> list[Any]:
            if centroids is None:
                return [[]] * len(records)
            rows = features(records)
            blocks = ((rows[start : start + BLOCK] @ centroids).toarray() for start in range(0, len(records), BLOCK))
            return [[names[i]] if kind == "multi_label" else names[i] for block in blocks for i in block.argmax(1)]

        return nearest
    with warnings.catch_warnings(action="ignore"):  # about convergence, and labels that every row has
        if kind == "single_label":
            model = LinearSVC(random_state=0).fit(features(train), members.indices)
            return lambda records: [names[index] for index in model.predict(features(records))]
        several = OneVsRestClassifier(LinearSVC(random_state=0, class_weight="balanced"))
        several.fit(features(train), members.toarray())
    return lambda records: [[names[i] for i in np.flatnonzero(row)] for row in several.predict(features(records))]
