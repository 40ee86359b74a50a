"""A linear model on TF-IDF. It is a baseline, and it joins the tuned model where dev shows that it knows more."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file
from scipy import sparse
from scipy.special import log_softmax

from nlpexp.data.splits import sample
from nlpexp.errors import RunError
from nlpexp.tasks.classification.confidence import fit_temperature
from nlpexp.tasks.classification.labels import LabelSpace, number_of
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.lexical import MAX_FEATURES, fit_tfidf, terms

FILE = "word_counts.safetensors"
MOST_ROWS, MOST_WEIGHTS = 20_000, 4_000_000  # of the one that is saved
LEAST_DEV_ROWS = 20
LOGIT_WEIGHTS = (0.5, 1, 2, 4, 8, 16, 64)  # beside the model's calibrated logits
SHARES = (0.2, 0.4, 0.6, 0.8, 1.0)  # of a predicted number
LEAST_LOG_LIKELIHOOD = 3  # one useless parameter gains this on one dev set in a hundred
LEAST_ROWS_GAINED, LEAST_SHARE_GAINED = 2, 0.01


def features(tfidf: Any, records: Sequence[Text]) -> Any:
    pairs = None if records[0].pair is None else [record.pair or "" for record in records]
    return text_features(tfidf, [record.text for record in records], pairs)


def text_features(tfidf: Any, texts: Sequence[str], pairs: Sequence[str] | None = None) -> Any:
    """For pairs: where they differ, what they share, and their cosine."""
    first = tfidf.transform(texts)
    if pairs is None:
        return first
    second = tfidf.transform(pairs)
    shared = first.multiply(second)
    return sparse.hstack([abs(first - second), shared, sparse.csr_matrix(shared.sum(1))], "csr")


def digest(term: str) -> int:
    return int.from_bytes(hashlib.blake2b(term.encode(errors="surrogatepass"), digest_size=8).digest())


def tfidf_by_digests(digests: Iterable[int], idf: np.ndarray) -> Any:
    """It knows words and word pairs by their digests alone, so a saved one holds no text."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    def analyse(text: str) -> list[int]:
        words = terms(text.lower())
        return list(map(digest, [*words, *map(" ".join, pairwise(words))]))

    tfidf = TfidfVectorizer(analyzer=analyse, sublinear_tf=True, vocabulary=list(digests))
    tfidf.idf_ = idf
    return tfidf


def fit_terms(train: Sequence[Text], most: int = MAX_FEATURES) -> Any:
    return fit_tfidf([text for record in train for text in (record.text, record.pair) if text is not None], most=most)


@dataclass
class WordCounts:
    tfidf: Any
    weights: np.ndarray  # [features, labels]
    bias: np.ndarray

    @classmethod
    def fit(cls, train: Sequence[Text], space: LabelSpace, most_terms: int = MAX_FEATURES) -> "WordCounts":
        """Ridge regression, or a linear SVM for each label."""
        from sklearn.linear_model import Ridge
        from sklearn.svm import LinearSVC

        tfidf = fit_terms(train, most_terms)
        inputs = features(tfidf, train)
        tfidf = tfidf_by_digests(map(digest, tfidf.get_feature_names_out()), tfidf.idf_)
        weights, bias = (
            np.zeros((inputs.shape[1], len(space.names)), np.float32),
            np.zeros(len(space.names), np.float32),
        )
        if space.problem == "regression":
            line = Ridge(solver="sparse_cg").fit(inputs, list(map(number_of, train)))
            weights[:, 0], bias[0] = line.coef_, line.intercept_
            return cls(tfidf, weights, bias)
        svm = LinearSVC(random_state=0, class_weight=None if space.is_exclusive else "balanced")
        for label, truth in enumerate(np.stack(list(map(space.truth_of, train))).T):
            if truth.all() or not truth.any():
                bias[label] = 2 if truth.any() else -2
                continue
            with warnings.catch_warnings(action="ignore"):  # about convergence
                svm.fit(inputs, truth)
            weights[:, label], bias[label] = svm.coef_[0], svm.intercept_[0]
        return cls(tfidf, weights, bias)

    def scores(self, records: Sequence[Text]) -> np.ndarray:
        """[records, labels]: above 0 where a label applies. Or the numbers."""
        return features(self.tfidf, records).astype(np.float32) @ self.weights + self.bias

    def save(self, folder: Path) -> None:
        stored = {"digests": np.array(self.tfidf.vocabulary, np.uint64), "idf": self.tfidf.idf_}
        save_file(stored | {"weights": self.weights, "bias": self.bias}, folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> "WordCounts":
        try:
            with safe_open(folder / FILE, "numpy") as file:
                spelt = (file.metadata() or {}).get("terms")  # by release 2
                digests = map(digest, json.loads(spelt)) if spelt else file.get_tensor("digests").tolist()
                tfidf = tfidf_by_digests(digests, file.get_tensor("idf"))
                return cls(tfidf, file.get_tensor("weights"), file.get_tensor("bias"))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise RunError(f"{folder / FILE} is missing or damaged: {error}. Copy the whole folder again.") from error


CountsFor = Callable[[Text | None], WordCounts]
"""The model for a record, or for new rows. It is fitted or loaded when first needed."""


def fitted(train: Sequence[Text], space: LabelSpace) -> CountsFor:
    rows, terms = sample(train, size=MOST_ROWS, seed=0), min(MAX_FEATURES, MOST_WEIGHTS // len(space.names))
    model = cache(lambda: WordCounts.fit(rows, space, terms))
    return lambda _: model()


def stored(folder: Path) -> CountsFor:
    model = cache(lambda: WordCounts.load(folder))
    return lambda _: model()


def cross_fitted(folds: Sequence[tuple[Sequence[Text], Sequence[Text]]], space: LabelSpace) -> CountsFor:
    """Each held-out row gets a model that has not seen it."""
    models: dict[int, CountsFor] = {}
    for train, held in folds:
        models |= dict.fromkeys(map(id, held), fitted(train, space))
    return lambda record: models[id(record)](record)


def scores_by(counts: CountsFor, records: Sequence[Text]) -> np.ndarray:
    """`WordCounts.scores`, each record's from its own model."""
    models, rows = list(map(counts, records)), dict[int, np.ndarray]()
    for model in {id(model): model for model in models}.values():
        some = [index for index, other in enumerate(models) if other is model]
        rows |= zip(some, model.scores([records[index] for index in some]), strict=True)
    return np.stack([rows[index] for index in range(len(records))])


def blend(logits: np.ndarray, scores: np.ndarray, weight: float, space: LabelSpace) -> np.ndarray:
    return (1 - weight) * logits + weight * scores if space.problem == "regression" else logits + weight * scores


def fit_weight(
    logits: np.ndarray, scores: np.ndarray, truth: np.ndarray, records: Sequence[Text], space: LabelSpace
) -> float:
    """The likeliest on dev, or 0 unless that is clearly better: a model that stands alone is simpler to ship."""
    if space.problem == "regression":
        numbers = np.array([[number_of(record)] for record in records])
        errors = {share: np.square(blend(logits, scores, share, space) - numbers).mean() for share in (0, *SHARES)}
        best = min(errors, key=errors.__getitem__)
        gain = len(records) / 2 * np.log(max(errors[0], 1e-12) / max(errors[best], 1e-12))
        return best if gain >= LEAST_LOG_LIKELIHOOD else 0.0
    exclusive = space.is_exclusive

    def judged(weight: float) -> tuple[float, int]:
        """The log-likelihood, and how many decisions are right."""
        mixed = blend(logits, scores, weight, space)
        mixed = mixed / fit_temperature(mixed, truth, exclusive=exclusive)
        if exclusive:
            return log_softmax(mixed, 1)[truth].sum(), truth[np.arange(len(truth)), mixed.argmax(1)].sum()
        return (truth * mixed - np.logaddexp(0, mixed)).sum(), ((mixed > 0) == truth).sum()

    temperature = fit_temperature(logits, truth, exclusive=exclusive)
    tried = {weight: judged(weight) for weight in (0.0, *(round(temperature * x, 6) for x in LOGIT_WEIGHTS))}
    best = max(tried, key=tried.__getitem__)
    likelihood, rows = np.subtract(tried[best], tried[0.0])
    is_clear = likelihood >= LEAST_LOG_LIKELIHOOD and rows >= max(LEAST_ROWS_GAINED, LEAST_SHARE_GAINED * len(truth))
    return best if is_clear else 0.0
