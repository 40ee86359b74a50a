"""The sentences of a raw text, the rows of a document, and its passages."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import groupby
from typing import Any

from sentencex import get_sentence_boundaries

from nlpexp.data.rows import Row, listed
from nlpexp.data.splits import sample
from nlpexp.tasks.tagging.records import AROUND, Sentence, segment, words_of
from nlpexp.tasks.tagging.schemes import Scheme, spans_in
from nlpexp.tasks.tagging.spans import first_words, in_layers

ROWS_SAMPLED = 1000
STRETCH, LOOKAHEAD = 4000, 1000  # characters


class Passage(Sentence):
    """Neighbouring rows, which are meant to share a window."""

    __slots__ = ()


def sentence_offsets(text: str) -> Iterator[int]:
    """A stretch at a time, since sentencex takes quadratic time on a long line of Chinese."""
    text, at = text.encode(errors="replace").decode(), 0  # sentencex refuses a lone surrogate
    while True:
        stretch = text[at : at + STRETCH]
        found = [part["start_index"] for part in get_sentence_boundaries("en", stretch)]
        if at + STRETCH >= len(text):
            yield from (at + start for start in found if start)
            return
        sure = [start for start in found if 0 < start <= STRETCH - LOOKAHEAD]  # a quotation may close later
        yield from (at + start for start in sure)
        at += sure[-1] if sure else STRETCH - LOOKAHEAD


def sentence_starts(sentence: Sentence, by_character: bool) -> list[int]:
    """The first word of each but the first. The rules for English know the full stops of other scripts too."""
    text, starts = sentence.spelled_out(by_character)
    return first_words(sentence_offsets(text), starts)


def share_of_several(train: Sequence[Sentence], by_character: bool) -> float:
    """Of the rows, those that hold more than one sentence."""
    some = sample(train, size=ROWS_SAMPLED, seed=0)
    return sum(bool(sentence_starts(row, by_character)) for row in some) / len(some)


def _document_of(row: Row) -> Any:
    """A row of no document is one of its own."""
    cell = listed(row.values.get("document"))
    cell = cell[0] if isinstance(cell, list) and cell else cell  # a table with a word in each row
    return (row.document or object()) if cell in (None, "") else str(cell)


def with_neighbours(rows: Iterable[Row], count: int, by_character: bool) -> Iterator[Row]:
    """Give each `count` words from either side. It is done as a file is read, so no draw or batch changes them."""
    for _, group in groupby(rows, _document_of):
        document = [(row, words_of(row, by_character)) for row in group]
        words, stop = [word for _, part in document for word in part], 0
        for row, part in document:
            start, stop = stop, stop + len(part)
            for name, side in zip(
                AROUND, (words[max(0, start - count) : start], words[stop : stop + count]), strict=True
            ):
                row.values[name] = row.values.get(name) or side
            yield row


def passages(sentences: Iterable[Sentence], length: int, scheme: Scheme) -> Iterator[Sentence]:
    """Neighbours joined, up to `length` words, so that they share one pass and its context."""
    held: list[Sentence] = []
    words = 0
    for sentence in sentences:
        if held and (words + len(sentence.tokens) > length or not _follows(sentence, held[-1])):
            yield _joined(held, scheme)
            held, words = [], 0
        held.append(sentence)
        words += len(sentence.tokens)
    if held:
        yield _joined(held, scheme)


def _follows(later: Sentence, earlier: Sentence) -> bool:
    """Each has the other as its context. A draw for dev may have taken the rows between them."""
    first, second = (row.tokens if row.text is None else segment(row.text, False) for row in (earlier, later))
    before, after = later.words_before[-len(first) :], earlier.words_after[: len(second)]
    return bool(before and after) and before == first[-len(before) :] and after == second[: len(after)]


def _joined(sentences: Sequence[Sentence], scheme: Scheme) -> Sentence:
    if len(sentences) == 1:
        return sentences[0]
    tokens, spans = list[str](), []
    for sentence in sentences:
        at = len(tokens)
        found = spans_in(scheme, sentence.layers) if scheme.has_spans else []
        spans += [span._replace(start=at + span.start, end=at + span.end) for span in found]
        tokens += sentence.tokens
    if scheme.has_spans:  # spelt anew, since in IOB1 a tag depends on the one before
        tags, *nested = (scheme.tags(layer, len(tokens)) for layer in in_layers(spans))
    else:
        tags, nested = [tag for sentence in sentences for tag in sentence.tags], []
    texts = [sentence.text for sentence in sentences if sentence.text is not None]
    text, after = " ".join(texts) if len(texts) == len(sentences) else None, sentences[-1].words_after
    first = Passage(**{field.name: getattr(sentences[0], field.name) for field in fields(Sentence) if field.init})
    return replace(first, tokens=tokens, tags=tags, nested=nested, text=text, lines=(), words_after=after)
