"""From logits to the most probable valid sequence of tags."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE, Scheme
from nlpexp.tasks.tagging.spans import Span, SpanStats

EDGE_PRICE, SWITCH_PRICE = 1.0, 5.0  # in log-probability: between a span and O, and between two types


@dataclass(frozen=True)
class DecodingRules:
    """What prediction keeps of train and of the plan."""

    spans: SpanStats = field(default_factory=SpanStats)
    implied: bool = False
    """Only the types were learned."""
    bonus: float = 0.0
    splits: bool = False
    """These two are what `auto` means for `task.span_bonus` and `task.sentences`."""

    def state(self) -> dict[str, Any]:
        state = {"spans": asdict(self.spans), "implied_boundaries": self.implied}
        return state | {"span_bonus": self.bonus, "single_sentences": self.splits}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "DecodingRules":
        spans, implied = SpanStats(**state.get("spans", {})), state.get("implied_boundaries", False)
        return cls(spans, implied, state.get("span_bonus", 0.0), state.get("single_sentences", False))


class Item(NamedTuple):
    """The model's outputs for one window."""

    logits: np.ndarray
    transitions: np.ndarray | None = None


def spans_by_line(
    find: Callable[[list[Item]], dict[Span, float]], items: Sequence[Item], line_starts: Sequence[int]
) -> dict[Span, float]:
    """Each line is decoded by itself, so no span crosses a line end."""
    logits, found = np.concatenate([item.logits for item in items]), dict[Span, float]()
    for first, stop in pairwise([0, *line_starts, len(logits)]):
        line = find([items[0]._replace(logits=logits[first:stop])])
        found |= {Span(kind, first + start, first + end): chance for (kind, start, end), chance in line.items()}
    return found


def same_type(labels: Sequence[str]) -> np.ndarray:
    """[labels, labels]"""
    types = np.array([label[1:] if label != OUTSIDE else label for label in labels])
    return types[:, None] == types


class TagDecoder:
    def __init__(
        self,
        labels: Sequence[str],
        *,
        has_spans: bool,
        search: bool,
        implied: bool,
        shared: Collection[str],
        joined: Collection[str],
        merging: Collection[str],
        bonus: float,
    ) -> None:
        """B and I have one logit in the `shared` types. The `joined` ones have no I, which therefore takes B's.

        `bonus` is added to the logits of all labels but `O`.
        """
        self.bonus = bonus
        self.labels = [*labels, *(BIO.spell("I", kind) for kind in joined)]
        self.sources = [*range(len(labels)), *(labels.index(BIO.spell("B", kind)) for kind in joined)]
        twice = {*shared, *joined}
        self.doubles = [i for i, label in enumerate(labels) if has_spans and label[0] == "B" and label[2:] in twice]
        self.search, self.same_type = search, same_type(self.labels) if implied and search else None
        self.viterbi = Viterbi(self.labels, {*twice, *merging}) if has_spans else None

    def tags(self, items: Sequence[Item]) -> tuple[list[str], np.ndarray]:
        """With the chance of each."""
        path, chances = self._best_path(items)
        labels = [self.labels[index] for index in path]
        if self.same_type is not None:
            labels = [label if label == OUTSIDE else "I" + label[1:] for label in labels]
        return labels, chances[np.arange(len(path)), path]

    def spans(self, items: Sequence[Item], scheme: Scheme) -> dict[Span, float]:
        """As the user's `scheme` can spell them: in IO, spans that touch are one."""
        labels, chances = self.tags(items)
        spans = scheme.spans(scheme.tags(BIO.spans(labels), len(labels)))
        return {span: float(chances[span.start : span.end].mean()) for span in spans}

    def least_belief(self, items: Sequence[Item], gold: Sequence[str]) -> float:
        """In any word's tag."""
        rows = zip(self._best_path(items)[1], gold, strict=True)
        return min(row[self.labels.index(tag)] if tag in self.labels else 0 for row, tag in rows)

    def distinct_chances(self, items: Sequence[Item]) -> np.ndarray:
        """[words, labels], which add up to 1 for each word."""
        if items[0].transitions is not None:
            return self._best_path(items)[1]
        distinct = self._logits(items)[1]
        return np.exp(distinct - np.logaddexp.reduce(distinct, 1, keepdims=True))

    def _logits(self, items: Sequence[Item]) -> tuple[np.ndarray, np.ndarray]:
        """[words, labels], and the same where a shared logit counts once."""
        logits = np.concatenate([item.logits for item in items]).astype(np.float64)[:, self.sources]
        logits[:, 0] -= self.bonus
        distinct = logits.copy()
        distinct[:, self.doubles] = -np.inf
        return logits, distinct

    def _best_path(self, items: Sequence[Item]) -> tuple[list[int], np.ndarray]:
        """And the [words, labels] chances."""
        (logits, distinct), learned = self._logits(items), items[0].transitions
        total = np.logaddexp.reduce(distinct, 1, keepdims=True)
        if self.same_type is not None:  # each label gets the chance of its whole type
            chances = np.exp(distinct - total) @ self.same_type
            return best_types(np.log(chances.clip(min=1e-300)), self.same_type), chances
        scores = logits - total
        if learned is not None:
            steps, first = learned[np.ix_(self.sources, self.sources)].astype(np.float64), np.zeros(len(self.labels))
            if self.viterbi:
                steps, first = steps + self.viterbi.steps, self.viterbi.first
            chances = marginals(scores, steps, first)
            return best_path(scores, steps, first) if self.search else chances.argmax(1).tolist(), chances
        return self.viterbi(scores) if self.viterbi and self.search else distinct.argmax(1).tolist(), np.exp(scores)


class Viterbi:
    """`I-X` may only follow `B-X` or `I-X`. Spans of a type in `merging` cannot touch, as the tags could not say so."""

    def __init__(self, labels: Sequence[str], merging: Collection[str] = ()) -> None:
        def may_follow(before: str, label: str) -> bool:
            continues = before != "O" and before[2:] == label[2:]
            return continues if label[0] == "I" else not (label[0] == "B" and continues and label[2:] in merging)

        self.steps = np.where([[may_follow(before, label) for label in labels] for before in labels], 0, -np.inf)
        self.first = np.where([may_follow("O", label) for label in labels], 0, -np.inf)

    def __call__(self, scores: np.ndarray) -> list[int]:
        """[words, labels] log-probabilities to a label index for each word."""
        return best_path(scores, self.steps, self.first)


def best_types(scores: np.ndarray, same_type: np.ndarray) -> list[int]:
    """The same where only types are learned. Label 0 is `O`, and all labels of a type have that type's score.

    Such a tagger has seen few spans, and often wavers inside one, so a change of type has a price.
    """
    is_outside = np.arange(len(same_type)) == 0
    steps = np.where(same_type, 0, np.where(is_outside | is_outside[:, None], -EDGE_PRICE, -SWITCH_PRICE))
    closed = scores.copy()
    closed[-1:] += steps[0]
    return best_path(closed, steps, steps[0])


def best_path(scores: np.ndarray, steps: np.ndarray, first: np.ndarray) -> list[int]:
    if not len(scores):
        return []
    best, origins = first + scores[0], []
    for row in scores[1:]:
        paths = best[:, None] + steps
        origins.append(paths.argmax(0))
        best = paths.max(0) + row
    path = [int(best.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]


def marginals(scores: np.ndarray, steps: np.ndarray, first: np.ndarray) -> np.ndarray:
    """[words, labels]: the chance of each label at each word, over all paths."""
    before, after = np.zeros_like(scores), np.zeros_like(scores)
    before[:1] = first
    for at in range(1, len(scores)):
        before[at] = np.logaddexp.reduce((before[at - 1] + scores[at - 1])[:, None] + steps, 0)
        after[-at - 1] = np.logaddexp.reduce(steps + scores[-at] + after[-at], 1)
    through = before + scores + after
    return np.exp(through - np.logaddexp.reduce(through, 1, keepdims=True))
