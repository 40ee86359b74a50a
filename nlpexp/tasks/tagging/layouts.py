"""Tagged sentences, for people and for their tools."""

import re
from collections.abc import Iterable, Sequence

from nlpexp.tasks.base import Prediction
from nlpexp.tasks.tagging.schemes import BIO, Scheme, Span

WORDS_SHOWN = 40


def spans_of(scheme: Scheme, tags: Sequence[str]) -> list[Span]:
    """Where the tags mark no spans, each word is one."""
    return scheme.spans(tags) if scheme.has_spans else [Span(tag, at, at + 1) for at, tag in enumerate(tags)]


def bracketed(tokens: Sequence[str], spans: Sequence[Span], joint: str) -> str:
    """`[Mira Okafor](PER) left`, from a little before the first span."""
    words = list(tokens)
    for kind, start, end in spans:
        words[start] = f"[{words[start]}"
        words[end - 1] += f"]({kind})"
    first = max(0, spans[0].start - WORDS_SHOWN // 2) if spans else 0
    shown = joint.join(words[first : first + WORDS_SHOWN])
    return "... " * (first > 0) + shown + " ..." * (len(words) > first + WORDS_SHOWN)


def conll(scheme: Scheme, predictions: Iterable[Prediction]) -> str:
    """A word, a tab and its tag on each line. Spans are in BIO, which every tool reads."""
    lines = []
    for row in (row for row in predictions if row["tokens"]):
        tags = BIO.tags(scheme.spans(row["tags"]), len(row["tags"])) if scheme.has_spans else row["tags"]
        for cells in zip(row["tokens"], tags, strict=True):
            lines.append("\t".join(re.sub(r"[\t\r\n]", " ", cell) or " " for cell in cells))
        lines.append("")
    return "".join(f"{line}\n" for line in lines)
