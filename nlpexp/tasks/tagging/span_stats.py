"""How the spans of train lie, which decoding follows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from nlpexp.tasks.tagging.schemes import Span

Overlap = Literal["none", "nested", "any"]
OVERLAPS = get_args(Overlap)


def overlap_of(first: Span, second: Span) -> Overlap:
    if first.end <= second.start or second.end <= first.start:
        return "none"
    return "any" if (first.start - second.start) * (first.end - second.end) > 0 else "nested"


@dataclass
class SpanStats:
    count: int = 0
    longest: int = 0
    overlap: Overlap = "none"
    """The most that two spans do."""
    touching: list[str] = field(default_factory=list)
    """The types of which one span starts where another ends."""
    touches: int = 0
    joined: list[str] = field(default_factory=list)
    """Those with no span of two words and none that touch, whose neighbouring words therefore count as one span."""

    @classmethod
    def of(cls, sentences: Iterable[Sequence[Span]], labels: Sequence[str], earlier: "SpanStats | None") -> "SpanStats":
        earlier = earlier or cls()
        count, longest, overlaps, touching = 0, earlier.longest, {earlier.overlap}, list(earlier.touching)
        for spans in sentences:
            count, reaching = count + len(spans), list[Span]()
            for span in sorted(spans, key=lambda span: span.start):
                longest, reaching = (
                    max(longest, span.end - span.start),
                    [own for own in reaching if own.end >= span.start],
                )
                for other in reaching:
                    overlaps.add(overlap_of(span, other))
                    touching += [span.type] * ((other.type, other.end) == (span.type, span.start))
                reaching.append(span)
        lone = [label[2:] for label in labels if label[0] == "B" and "I" + label[1:] not in labels]
        joined = [kind for kind in lone if kind not in touching]
        return cls(count, longest, max(overlaps, key=OVERLAPS.index), sorted(set(touching)), len(touching), joined)
