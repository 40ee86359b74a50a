"""What a lexicon alone says of each word's label, as a second opinion beside the model's.

With few labelled spans a model learns them by heart before it learns to read a lexicon's marks. A logistic regression
on those marks needs no such time, and errs in other places than the model, so the two are multiplied.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nlpexp.data.lexicon import PLACES, Lexicon
from nlpexp.tasks.tagging.decoding import Item
from nlpexp.tasks.tagging.records import Sentence

LOOSENESS = 10.0  # the inverse of the penalty
SHARED_ODDS = 0.6  # both know how common each label is; this much of it is taken out, or `O` would count twice
WEIGHTS = (1.0, 0.5, 1.5, 0.25, 0.0, 2.5)  # to try on dev, the usual one first


def word_marks(names: Lexicon, sentence: Sentence, by_character: bool) -> list[int]:
    text, starts = sentence.spelled_out(by_character)
    offsets = [(start, start + len(word)) for start, word in zip(starts, sentence.tokens, strict=False)]
    return names.marks(text, np.array(offsets, int).reshape(-1, 2))


def _features(marks: Sequence[int], kinds: int) -> np.ndarray:
    packed = np.frombuffer(b"".join(mark.to_bytes(kinds, "little") for mark in marks), np.uint8)
    return np.unpackbits(packed, bitorder="little").reshape(len(marks), PLACES * kinds).astype(np.float64)


@dataclass(frozen=True)
class Prior:
    """Its fields are JSON. The rows are fitted on train, and the weight on dev."""

    rows: list[list[float]]
    """[features + 1, labels]; the last holds the biases."""
    weight: float = WEIGHTS[0]

    @classmethod
    def fit(cls, words: Iterable[tuple[int, int]], kinds: int, labels: int) -> "Prior":
        """From each training word's marks and label."""
        from sklearn.linear_model import LogisticRegression

        counts = Counter(words) + Counter((0, label) for label in range(labels))  # so that every label occurs
        marks, targets = zip(*sorted(counts), strict=True)
        times = np.array([counts[pair] for pair in sorted(counts)])
        model = LogisticRegression(C=LOOSENESS, max_iter=2000).fit(_features(marks, kinds), targets, times)
        rows = np.vstack([model.coef_.T, model.intercept_])
        rows = np.pad(rows, ((0, 0), (labels - rows.shape[1], 0)))  # two labels come as one column
        rows[-1] -= SHARED_ODDS * np.log(np.bincount(targets, times) / times.sum())
        return cls(rows.round(3).tolist())

    def of_matches_alone(self) -> "Prior":
        """It says nothing of a word without a match."""
        return replace(self, rows=[*self.rows[:-1], [0.0] * len(self.rows[-1])])

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.array(self.rows)

    def added_to(self, outputs: Sequence[Item], marks: Sequence[int], weight: float) -> list[Item]:
        """A sentence's windows as one."""
        odds = _features(marks, len(self.rows) // PLACES) @ self._rows[:-1] + self._rows[-1]
        return [outputs[0]._replace(logits=np.concatenate([item.logits for item in outputs]) + weight * odds)]
