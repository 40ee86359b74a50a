"""Between character spans and words with BIO tags."""

from collections.abc import Callable, Sequence

from nlpexp.data.tools.marked import Stretch


def tag_by_spans(
    text: str, spans: Sequence[Stretch], segment: Callable[[str], list[str]]
) -> tuple[list[str], list[str]]:
    """A word is cut where a span starts or ends inside it."""
    words, tags, at = [], [], 0
    for start, end, kind in [*spans, (len(text), len(text), "")]:
        between, inside = segment(text[at:start]), segment(text[start:end])
        words += between + inside
        tags += ["O"] * len(between) + [f"{'I' if index else 'B'}-{kind}" for index in range(len(inside))]
        at = end
    return words, tags
