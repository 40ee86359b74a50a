"""Span scores as CoNLL's scorer and seqeval count them, also for spans that overlap; word accuracy; kinds of error."""

import base64
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from nlpexp.tasks.shapes import Match, Review, Scores
from nlpexp.tasks.tagging.schemes import Scheme, spans_in
from nlpexp.tasks.tagging.spans import Span

Layers = Sequence[list[str]]
"""A sentence's tags, and then those of any nested spans."""

ERRORS = ("boundary", "type", "missed", "spurious")


@dataclass(frozen=True)
class Mentions:
    """The entities of train, by checksums of their words, so that a saved model does not spell out its data."""

    checksums: frozenset[int]

    @classmethod
    def of(cls, mentions: Iterable[Sequence[str]]) -> "Mentions":
        return cls(frozenset(map(_checksum, mentions)))

    @classmethod
    def unpacked(cls, text: str) -> "Mentions":
        return cls(frozenset(np.frombuffer(base64.b64decode(text), "<u4").tolist()))

    def packed(self) -> str:
        return base64.b64encode(np.array(sorted(self.checksums), "<u4").tobytes()).decode()

    def __contains__(self, words: Sequence[str]) -> bool:
        return _checksum(words) in self.checksums


def _checksum(words: Sequence[str]) -> int:
    return zlib.crc32("".join(words).encode(errors="replace"))  # however the text was cut into words


@dataclass
class _Tally:
    hits: int = 0
    true: int = 0
    found: int = 0

    def scores(self) -> Scores:
        precision, recall = self.hits / max(1, self.found), self.hits / max(1, self.true)
        f1 = 2 * precision * recall / (precision + recall) if self.hits else 0.0
        return {"f1": f1, "precision": precision, "recall": recall}


def _compared(true: Collection[Span], found: Collection[Span]) -> Iterator[tuple[Span | None, Span | None, str]]:
    """Each true span that was not found is one error, and so is each wrong one that touches none of those."""
    lost, wrong = set(true) - set(found), sorted(set(found) - set(true))
    lost_words, unpaired = {at for span in lost for at in range(*span[1:])}, dict.fromkeys(wrong)
    by_extent, by_word = {span[1:]: span for span in wrong}, {at: span for span in wrong for at in range(*span[1:])}
    for span in sorted(set(true)):
        if span not in lost:
            yield span, span, ""
        elif other := by_extent.get(span[1:]) or next(filter(None, map(by_word.get, range(*span[1:]))), None):
            unpaired.pop(other, None)
            yield span, other, "type" if other[1:] == span[1:] else "boundary"
        else:
            yield span, None, "missed"
    for span in unpaired:
        yield None, span, "spurious" if lost_words.isdisjoint(range(*span[1:])) else ""


def errors_by_kind(true: Collection[Span], found: Collection[Span]) -> Counter[str]:
    return Counter(kind for _, _, kind in _compared(true, found) if kind)


def score_tags(scheme: Scheme, gold: Sequence[list[str]], predicted: Sequence[list[str]]) -> Scores:
    return score_layers(scheme, [[tags] for tags in gold], [[tags] for tags in predicted])


def score_layers(
    scheme: Scheme,
    gold: Sequence[Layers],
    predicted: Sequence[Layers],
    tokens: Sequence[list[str]] = (),
    seen: Sequence[Mentions] = (),
) -> Scores:
    """With the sentences' `tokens`, entities that each one's model has `seen` and the others are scored apart."""
    hits = [a == b for true, found in zip(gold, predicted, strict=True) for a, b in zip(true[0], found[0], strict=True)]
    accuracy = {"accuracy": sum(hits) / len(hits)}
    if not scheme.has_spans:
        return accuracy
    total, errors, inner = _Tally(), Counter[str](), []
    by_type, by_novelty = defaultdict[str, _Tally](_Tally), defaultdict[bool, _Tally](_Tally)
    for index, sides in enumerate(zip(gold, predicted, strict=True)):
        true, found = (set(spans_in(scheme, layers)) for layers in sides)
        errors += errors_by_kind(true, found)
        inner += [span in found for span in spans_in(scheme, sides[0][1:])]
        for span in true | found:
            novelty = [by_novelty[tokens[index][span.start : span.end] in seen[index]]] if seen else []
            for tally in (total, by_type[span.type or "span"], *novelty):
                tally.hits += span in true and span in found
                tally.true += span in true
                tally.found += span in found
    scores = total.scores() | accuracy | ({"recall_nested": sum(inner) / len(inner)} if inner else {})
    for name, tally in (("f1_seen", by_novelty[True]), ("f1_unseen", by_novelty[False])):
        scores |= {name: tally.scores()["f1"]} if tally.true else {}
    for kind, tally in sorted(by_type.items()):
        scores |= {f"{name}/{kind}": value for name, value in tally.scores().items()} | {f"support/{kind}": tally.true}
    return scores | {f"errors/{kind}": errors[kind] for kind in ERRORS}


def review_tags(scheme: Scheme, words: list[str], gold: Layers, predicted: Layers, metric: str) -> Review:
    """Each of `words` ends with the spaces that follow it."""
    wrong = sum(a != b for a, b in zip(gold[0], predicted[0], strict=True))
    tallies, merit = [len(words) - wrong, len(words)], -wrong
    shown = [" ".join(layers[0]) for layers in (gold, predicted)]
    starts = list(accumulate(map(len, words), initial=0))

    def place(start: int, end: int) -> tuple[int, int]:
        return starts[start], starts[end - 1] + len(words[end - 1].rstrip())

    if not scheme.has_spans:
        matches = [
            Match(a, b) if a == b else Match(a, b, "type", place(at, at + 1), place(at, at + 1))
            for at, (a, b) in enumerate(zip(gold[0], predicted[0], strict=True))
        ]
    else:
        true, found = (spans_in(scheme, layers) for layers in (gold, predicted))
        matches = [
            Match(a and (a.type or "span"), b and (b.type or "span"), kind, a and place(*a[1:]), b and place(*b[1:]))
            for a, b, kind in _compared(true, found)
        ]
        hits, both = len(set(true) & set(found)), len(true) + len(found)
        tallies = {"f1": [2 * hits, both], "precision": [hits, len(found)], "recall": [hits, len(true)]}.get(
            metric, tallies
        )
        merit = 2 * hits - both
        shown = [
            ", ".join(f"{''.join(words[a:b]).rstrip()} ({kind})" for kind, a, b in spans) for spans in (true, found)
        ]
    return Review(tallies, merit, "".join(words), shown[0], shown[1], "spans", matches)
