"""Tagged sentences, for people and for their tools."""

import re
from collections.abc import Iterable, Sequence

from nlpexp.data.formats.layers import NESTED
from nlpexp.errors import ConfigError
from nlpexp.tasks.shapes import Prediction
from nlpexp.tasks.tagging.schemes import BIO, Scheme, spans_in
from nlpexp.tasks.tagging.scoring import Layers
from nlpexp.tasks.tagging.spans import Edges, Span, in_layers

WORDS_SHOWN = 40


def spans_of(scheme: Scheme, layers: Layers) -> list[Span]:
    """Where the tags mark no spans, each word is one."""
    if not scheme.has_spans:
        return [Span(tag, at, at + 1) for at, tag in enumerate(layers[0])]
    return spans_in(scheme, layers)


def span_row(scheme: Scheme, text: str, words: list[str], spans: dict[Span, float], *, nested: bool) -> Prediction:
    """A row of `predict`, from spans of words with their confidences."""
    tags, *inner = (scheme.tags(layer, len(words)) for layer in in_layers(spans))
    edges, entities = Edges.of(text, words), []
    for span in sorted(spans, key=lambda span: (span.start, -span.end)):
        start, end = edges.place(span)
        entity = {"type": span.type, "text": text[start:end], "start": start, "end": end, "words": list(span[1:])}
        entities.append(entity | {"confidence": round(spans[span], 4)})
    row = {"text": text, "tokens": words, "tags": tags, "entities": entities}
    return row | {NESTED: inner} if nested else row


def bracketed(tokens: Sequence[str], spans: Sequence[Span], joint: str) -> str:
    """`[Mira Okafor](PER) left`, from a little before the first span."""
    words = list(tokens)
    for kind, start, end in reversed(spans):  # inner ones first
        words[start] = f"[{words[start]}"
        words[end - 1] += f"]({kind})"
    first = max(0, spans[0].start - WORDS_SHOWN // 2) if spans else 0
    shown = joint.join(words[first : first + WORDS_SHOWN])
    return ("... " if first else "") + shown + (" ..." if len(words) > first + WORDS_SHOWN else "")


def conll(scheme: Scheme, predictions: Iterable[Prediction], *, nested: bool = False) -> str:
    """A word, a tab and its tag on each line. Spans are in BIO, which every tool reads.

    With `nested` a third column has the second layer. It has the same width in every part of a file.
    """
    lines = []
    for row in (row for row in predictions if row["tokens"]):
        layers = [row["tags"], *row.get("nested", ())]
        if len(layers) > 2:
            raise ConfigError(f"In row {row['id']} three spans overlap, and layout=conll has columns for two. Drop it.")
        if scheme.has_spans:
            layers = [BIO.tags(scheme.spans(tags), len(row["tags"])) for tags in [*layers, list[str]()][: 1 + nested]]
        for cells in zip(row["tokens"], *layers, strict=True):
            lines.append("\t".join(re.sub(r"[\t\r\n]", " ", cell) or " " for cell in cells))
        lines.append("")
    return "".join(f"{line}\n" for line in lines)
