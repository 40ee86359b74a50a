"""Character-span annotations, as doccano, Label Studio and spaCy write them, turned into words with BIO tags."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from nlpexp.data.rows import Row
from nlpexp.errors import DataError


def are_spans(value: Any) -> bool:
    """An empty list is a text that was looked at and holds no entity."""
    return isinstance(value, list | tuple) and all(isinstance(item, list | tuple | dict) for item in value)


def _span(item: Any, text: str, row: Row) -> tuple[int, int, str]:
    spelt = None
    if isinstance(item, dict):
        start, end = (item.get(key, item.get(f"{key}_offset")) for key in ("start", "end"))
        kind, spelt = next((item[key] for key in ("label", "labels", "type") if key in item), None), item.get("text")
        kind = kind[0] if isinstance(kind, list) and len(kind) == 1 else kind
    else:
        start, end, kind = item if len(item) == 3 else (None, None, None)
    if not (isinstance(start, int) and isinstance(end, int) and isinstance(kind, str) and kind.strip()):
        raise DataError(f"{row.place()}: a span needs a start, an end and one label, not {item!r:.80}.")
    if isinstance(spelt, str) and text[start:end].strip() != spelt.strip():  # browsers count an emoji as two
        start, end = (len(text.encode("utf-16-le")[: 2 * at].decode("utf-16-le", "ignore")) for at in (start, end))
        if text[start:end].strip() != spelt.strip():
            raise DataError(
                f"{row.place()}: the span {spelt!r:.40} is not at its offsets, which count characters from 0."
            )
    if not 0 <= start < end <= len(text) or not text[start:end].strip():
        raise DataError(f"{row.place()}: the span {start} to {end} holds nothing of the text's {len(text)} characters.")
    return start, end, kind.strip()


def tag_by_spans(text: str, items: Any, segment: Callable[[str], list[str]], row: Row) -> tuple[list[str], list[str]]:
    """A word is cut where a span starts or ends inside it."""
    spans = sorted({_span(item, text, row) for item in items})
    for first, second in pairwise(spans):
        if first[1] > second[0]:
            shown = " and ".join(repr(text[start:end]) for start, end, _ in (first, second))
            raise DataError(f"{row.place()}: the spans {shown} overlap, and a word has one tag. Drop one of them.")
    words, tags, at = [], [], 0
    for start, end, kind in [*spans, (len(text), len(text), "")]:
        between, inside = segment(text[at:start]), segment(text[start:end])
        words += between + inside
        tags += ["O"] * len(between) + [f"{'I' if index else 'B'}-{kind}" for index in range(len(inside))]
        at = end
    return words, tags
