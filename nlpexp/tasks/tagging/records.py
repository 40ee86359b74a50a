"""Rows to sentences, and raw text to words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import regex

from nlpexp.data.formats.layers import NESTED
from nlpexp.data.formats.sentences import split_words
from nlpexp.data.language import CJK
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Field, Record, Row, listed
from nlpexp.data.spans import are_spans
from nlpexp.errors import DataError
from nlpexp.tasks.tagging.formats import FORMATS
from nlpexp.tasks.tagging.spans import Edges, tag_by_spans, word_starts

AROUND = ("words_before", "words_after")
CUT_FROM = "cut_from"
"""The raw text of a row whose words were cut at its spans, and so give them away."""
FIELDS = (
    Field("tokens", aliases=("words", "token", "word"), content="words", unless="text", formats=FORMATS),
    Field(
        "tags",
        aliases=("ner_tags", "labels", "tag", "label", "ner", "entities", "spans"),
        suffixes=("_tags",),
        fallbacks=("ents", "annotations", "annotation", "entity_list", "upos", "pos"),
        content="tags",
        target=True,
        answer="spans",
    ),
    Field("text", aliases=("sentence",), fallbacks=("content", "data"), content="text", unless="tokens"),
    Field(UNITS_COLUMN),
    Field(NESTED, content="layers"),
    Field("document", fallbacks=("document_id", "doc_id", "doc")),
    *map(Field, (*AROUND, CUT_FROM)),
)

_LETTER = rf"(?:(?!{CJK})\w)"
WORD = regex.compile(
    rf"""https?://[!-~]*[\w/]
    | (?:[A-Za-z]\.){{2,}}                          # U.S.
    | \d+(?:[.,:]\d+)+
    | {_LETTER}+?(?=n['’]t\b) | n['’]t\b            # clitics are words, as in the Penn Treebank
    | ['’](?:s|re|ve|ll|d|m)\b
    | [@\#]?{_LETTER}+(?:(?:[-&]|['’](?!(?:s|re|ve|ll|d|m)\b)){_LETTER}+)*
    | (?!\s)\X""",
    regex.VERBOSE,
)
_CHARACTER = regex.compile(r"(?!\s)\X")


@dataclass(slots=True, kw_only=True)
class Sentence(Record):
    tokens: list[str]
    tags: list[str]
    text: str | None = None
    """The raw text, if the words were cut from one."""
    lines: Sequence[int] = field(default=(), repr=False)
    nested: Sequence[list[str]] = ()
    """More layers of tags, for spans that overlap those of `tags`."""
    words_before: Sequence[str] = ()
    words_after: Sequence[str] = ()
    """Of its document, which are read and get no tag."""

    def __repr__(self) -> str:
        """Its fingerprint, which must stay what it was for a sentence without `extras`."""
        common = f"id={self.id!r}, labelled={self.labelled}, context={self.context}"
        return f"Sentence({common}, tokens={self.tokens}, tags={self.tags}, text={self.text!r}){self.extras() or ''}"

    @property
    def layers(self) -> list[list[str]]:
        return [self.tags, *self.nested]

    def extras(self) -> dict[str, Any]:
        if not (self.nested or self.words_before or self.words_after):
            return {}
        return {name: value for name in (NESTED, *AROUND) if (value := getattr(self, name))}

    def place_of(self, word: int) -> str:
        return f"{self.place.rpartition(':')[0]}:{self.lines[word]}" if self.lines else self.place

    def written(self, by_character: bool) -> str:
        return self.text if self.text is not None else ("" if by_character else " ").join(self.tokens)

    def spelled_out(self, by_character: bool) -> tuple[str, list[int]]:
        """The text, and where in it each word starts."""
        return (text := self.written(by_character)), word_starts(text, self.tokens)

    def edges(self, by_character: bool) -> Edges:
        return Edges.of(self.written(by_character), self.tokens)


def segment(text: str, by_character: bool) -> list[str]:
    return (_CHARACTER if by_character else WORD).findall(text)


def words_of(row: Row, by_character: bool) -> list[str]:
    """For the rows around it. A bad row is named when it is read itself."""
    words, text = listed(row.values.get("tokens")), row.values.get("text")
    with suppress(DataError):
        if isinstance(text, str) and not words:
            return segment(text, by_character)
        return _items(words or text, "tokens", row)
    return []


def words_around(row: Row) -> list[list[str]]:
    return [_items(listed(row.values.get(name)), name, row) for name in AROUND]


def given_layers(row: Row, sentence: Sentence, tag_names: Sequence[str] | None) -> list[list[str]]:
    """The row's `nested` is one layer of tags, or a list of them."""
    cell = listed(row.values.get(NESTED)) or []
    layers = cell if isinstance(cell, list) and all(isinstance(layer, list) for layer in cell) else [cell]
    layers = [_named(_items(layer, "nested tags", row), sentence.tokens, tag_names, row) for layer in layers]
    return [layer for layer in layers if set(layer) - {"O"}]


def read_sentence(row: Row, id: str | int, *, by_character: bool, tag_names: Sequence[str] | None) -> Sentence:
    """Character spans have been through `SpanReader`."""
    answers, raw = listed(row.values.get("tags")), row.values.get("text")
    has_spans = are_spans(answers)
    if has_spans and answers and not isinstance(raw, str):
        raise DataError(
            f"{row.place()}: there are spans, and no text for them. Set dataset.columns.text=<name or index>."
        )
    if isinstance(raw, str) and has_spans and (answers or not row.values.get("tokens")):
        tokens, (tags, *nested) = tag_by_spans(raw, answers, partial(segment, by_character=by_character))
        return Sentence(
            id=id, place=row.place(), labelled=bool(tags), tokens=tokens, tags=tags, text=raw, nested=nested
        )
    words, tags = listed(row.values.get("tokens")), _items(answers, "tags", row)
    text = row.values.get("text") if words is None else None
    if words is None and text is None:
        raise DataError(
            f"{row.place()}: found no words. "
            "Set dataset.columns.text=<name or index> for raw text, or .tokens for words, or check task."
        )
    if isinstance(text, str) and not tags:
        tokens = segment(text, by_character)
    else:
        tokens = _items(words if text is None else text, "tokens", row)
        if len(tokens) != len(tags) and isinstance(text, str) and len(text) == len(tags):
            tokens = list(text)
        text = _cut_from(row, tokens)
    tags = _named(tags, tokens, tag_names, row)
    return Sentence(
        id=id, place=row.place(), labelled=bool(tags), tokens=tokens, tags=tags, text=text, lines=row.item_lines
    )


def _cut_from(row: Row, tokens: list[str]) -> str | None:
    if not (text := row.values.get(CUT_FROM)):
        return None
    if not isinstance(text, str) or "".join(text.split()) != "".join(tokens):
        raise DataError(f"{row.place()}: the words do not spell {CUT_FROM}, {text!r:.60}. Mend it, or remove it.")
    return text


def _named(tags: list[str], tokens: list[str], tag_names: Sequence[str] | None, row: Row) -> list[str]:
    if tags and len(tags) != len(tokens):
        other = " For one label a text, add task=classification." if len(tags) == 1 else ""
        raise DataError(
            f"{row.place()}: {len(tokens)} words but {len(tags)} tags. Give each word exactly one tag.{other}"
        )
    tags = [tag.strip() for tag in tags]
    if set(tags) in ({"_"}, {"-1"}):  # how CoNLL-U and hub test sets withhold their answers
        tags = []
    for index, tag in enumerate(tags):
        if not tag:
            raise DataError(f"{row.place(index)}: the word {tokens[index]!r} has an empty tag. Give it one, such as O.")
        if tag_names and tag.isdecimal():
            if int(tag) >= len(tag_names):
                raise DataError(f"{row.place(index)}: tag {tag}, but task.tag_names has only {len(tag_names)} names.")
            tags[index] = tag_names[int(tag)]
    return tags


def _items(value: Any, what: str, row: Row) -> list[str]:
    if value is None or isinstance(value, str):
        return split_words(value or "")
    if isinstance(value, list | tuple) and all(isinstance(item, str | int | float) for item in value):
        return [str(item) for item in value]
    raise DataError(f"{row.place()}: the {what} must be a list of strings or one spaced string, not {value!r:.60}.")
