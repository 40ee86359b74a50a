"""A score for each span of each type, so that spans may overlap. After Efficient GlobalPointer (Su et al., 2022).

The model is a plain token classifier. Each word gets a query and a key, and for each type how well it starts, continues
and ends a span. A span's score adds those up, and the product of its first word's query and its last word's key pairs
the right ends where spans of one type nest. A span is found where its score is above zero.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.tagging.decoding import Item
from nlpexp.tasks.tagging.models import Tagger
from nlpexp.tasks.tagging.spans import OVERLAPS, Overlap, Span, overlap_of

KEY = 32
PARTS = ("start", "link", "end")
RARITY = 4.0  # few spans are entities, so an untrained head should find none
LEAST_WIDTH = 30
STARTS_AT_ONCE = 2048


def output_names(types: Sequence[str]) -> list[str]:
    """New types add outputs at the end."""
    pairing = [f"{part}:{index}" for part in ("query", "key") for index in range(KEY)]
    return [*pairing, *(f"{part}:{kind}" for kind in types for part in PARTS)]


def span_scores(outputs: Tensor, left: Tensor, widest: int) -> Tensor:
    """[words, outputs] to [first words, widths, types]. `left` counts the words from each to the end of its text."""

    def following(x: Tensor) -> Tensor:
        return F.pad(x, (0, 0, 0, widest - 1)).unfold(0, widest, 1).transpose(1, 2)

    def turned(x: Tensor) -> Tensor:  # rotary positions, so that the product depends on the distance
        angles = left[:, None] * 100 ** -torch.linspace(0, 1, KEY // 2, device=x.device)
        a, b = x.chunk(2, 1)
        return torch.cat([a * angles.cos() - b * angles.sin(), a * angles.sin() + b * angles.cos()], 1)

    query, key, rest = outputs.float().split([KEY, KEY, outputs.shape[1] - 2 * KEY], 1)
    start, link, end = rest.unflatten(1, (-1, len(PARTS))).unbind(2)
    pairing = (turned(query)[:, None] * following(turned(key))).sum(2, keepdim=True) / KEY**0.5
    scores = (start - link - RARITY)[:, None] + following(link).cumsum(1) + following(end) + pairing
    return scores.masked_fill((torch.arange(widest, device=left.device) >= left[:, None])[:, :, None], -torch.inf)


def span_targets(examples: Sequence[Example], widest: int) -> dict[str, Tensor | int]:
    """The inputs of `SpanTagger.losses`. An example's `spans` are first word, width and type in turn."""
    lengths = [len(example["starts"]) for example in examples]
    spans = [
        example["spans"].reshape(-1, 3) + np.array([at, 0, 0])
        for example, at in zip(examples, np.cumsum([0, *lengths]), strict=False)
    ]
    left = torch.cat([torch.arange(length, 0, -1) for length in lengths])
    return {"spans": torch.from_numpy(np.concatenate(spans)), "left": left, "widest": min(widest, max(lengths))}


class SpanTagger(Tagger):
    def losses(self, tokens: Tokens, positions: Tensor, spans: Tensor, left: Tensor, widest: int) -> dict[str, Tensor]:  # type: ignore[override]
        """For each word, the true spans that start there should score above zero, and the others below."""
        scores = span_scores(self.backbone(tokens, positions), left, widest)
        places = (spans[:, 0] * widest + spans[:, 1] - 1) * scores.shape[2] + spans[:, 2]
        is_true = torch.zeros_like(scores, dtype=torch.bool).flatten().index_fill(0, places, True).view(len(left), -1)
        sides = (
            scores.flatten(1).masked_fill(is_true, -torch.inf),
            (-scores.flatten(1)).masked_fill(~is_true, -torch.inf),
        )
        return {"spans": F.pad(torch.stack(sides), (0, 1)).logsumexp(2).sum()}


@dataclass
class SpanDecoder:
    types: Sequence[str]
    widest: int
    overlap: Overlap
    """The most that spans of train do. Of two found spans that go further, the weaker is dropped."""
    bonus: float = 0.0

    def with_targets(
        self, examples: Iterable[Example], spans: Sequence[Span], findings: Findings, place: str
    ) -> Iterator[Example]:
        """A sentence's windows, each with the spans of a known type that lie in it."""
        waiting = deque(sorted((span for span in spans if span.type in self.types), key=lambda span: span.start))
        start = 0
        for example in examples:
            stop, targets = start + len(example["starts"]), []
            while waiting and waiting[0].start < stop:
                kind, first, end = waiting.popleft()
                if end <= min(stop, first + self.widest):
                    targets += [first - start, end - first, self.types.index(kind)]
                else:
                    findings.add("cut_spans", place, "Spans across the edge of a window are scored, and not trained on")
            yield example | {"spans": np.array(targets, np.int32)}
            start = stop

    def _candidates(self, items: Sequence[Item]) -> dict[Span, float]:
        """Those that have any chance, with it."""
        outputs, found = torch.from_numpy(np.concatenate([item.logits for item in items])), {}
        for at in range(0, len(outputs), STARTS_AT_ONCE):
            part = outputs[at : at + STARTS_AT_ONCE + self.widest]
            scores = span_scores(part, torch.arange(len(part), 0, -1), min(self.widest, len(part))).numpy() + self.bonus
            for first, more, kind in np.argwhere(scores[:STARTS_AT_ONCE] > -RARITY / 2).tolist():
                found[Span(self.types[kind], at + first, at + first + more + 1)] = float(
                    expit(scores[first, more, kind])
                )
        return found

    def spans(self, items: Sequence[Item]) -> dict[Span, float]:
        chances, allowed = self._candidates(items), OVERLAPS[: OVERLAPS.index(self.overlap) + 1]
        kept: dict[Span, float] = {}
        covering: dict[int, list[Span]] = {}
        for span in sorted((span for span in chances if chances[span] > 0.5), key=lambda span: -chances[span]):
            rivals = {rival for word in range(span.start, span.end) for rival in covering.get(word, ())}
            if all(overlap_of(span, rival) in allowed for rival in rivals):
                kept[span] = chances[span]
                for word in range(span.start, span.end):
                    covering.setdefault(word, []).append(span)
        return kept

    def least_belief(self, items: Sequence[Item], gold: Sequence[Span]) -> float:
        """In any true span, or in the absence of any other."""
        chances = self._candidates(items)
        return min(
            [1.0, *(chances.get(span, 0) for span in gold), *(1 - x for span, x in chances.items() if span not in gold)]
        )
