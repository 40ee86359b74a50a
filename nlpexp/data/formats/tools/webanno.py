"""WebAnno TSV 3, as INCEpTION exports it: a token a line, and a column for each feature of each layer.

A sentence is a row, and each feature of a span layer a column of spans, such as `NamedEntity.value`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.offsets import UNITS_COLUMN, utf16_length
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines

_TOKEN = re.compile(r"(\d+)-(\d+)(\.\d+)?\t(\d{1,9})-(\d{1,9})\t([^\t]+)\t?(.*)")
_STACKED = re.compile(r"((?:[^\\|\[]|\\.)+)(?:\[(\d+)\])?")  # a value, and the number that joins a span's tokens
USUAL = "NamedEntity.value"
LAYERS = "layers"
"""The column for layers without a value, whose names are then the types."""
NO_TYPES = ("NamedEntity.identifier", "Lemma.value")
UNSET = "*"


@dataclass
class _Sentence:
    line: int
    text: str = ""
    tokens: list[str] = field(default_factory=list)
    places: list[tuple[int, int]] = field(default_factory=list)
    spans: dict[int, dict[object, list[Any]]] = field(default_factory=dict)
    """For each column, by what tells its spans apart: start, end and value."""


def fits(file: Glimpse) -> bool:
    return file.filled[0].startswith("#FORMAT=WebAnno TSV 3")


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda escape: " " if escape[1] in "tnrf" else escape[1], text)


def _features(lines: Sequence[tuple[int, str]]) -> Iterator[tuple[str, str | None]]:
    """The layer and feature of each column. Chains and relations come after them, and slots point elsewhere."""
    for line in (line.strip().removeprefix("#T_SP=") for _, line in lines if line.startswith("#T_SP=")):
        layer, *features = line.split("|")
        for before, feature in zip(["", *features], features or [""], strict=False):
            is_slot = feature.startswith("ROLE_") or before.startswith("ROLE_")
            yield layer.rpartition(".")[2], None if is_slot else feature


def _sentence(tokens: Sequence[tuple[int, re.Match[str]]], width: int) -> _Sentence:
    """Its text is put together from the tokens, since `#Text=` is escaped and offsets count UTF-16 units."""
    sentence, token_start, token_end = _Sentence(tokens[0][0]), 0, 0
    for number, token in tokens:
        start, end, word = int(token[4]), int(token[5]), _unescaped(token[6])
        if token[3] and sentence.tokens:  # a part of the token above
            whole = sentence.tokens[-1]
            inside = next((n for n in range(len(whole)) if utf16_length(whole[:n]) >= start - token_start), 0)
            at = sentence.places[-1][0] + inside
        else:
            sentence.text += " " * (bool(sentence.tokens) and start != token_end)
            at, token_start, token_end = len(sentence.text), start, end
            sentence.text += word
            sentence.tokens.append(word)
            sentence.places.append((at, len(sentence.text)))
        for column, cell in enumerate(token[7].split("\t")[:width]):
            spans = sentence.spans.setdefault(column, {})
            for stacked, (value, id) in enumerate(_STACKED.findall(cell) if cell != "_" else ()):
                span = spans.setdefault(id or (number, stacked), [at, at, value])
                if token[3] and tuple(span[:2]) == sentence.places[-1]:  # the whole token had stood in for its part
                    span[0] = at
                span[1] = at + len(word)
    return sentence


def _is_a_tag_each(sentences: Sequence[_Sentence], column: int) -> bool:
    """As parts of speech are."""
    return all([tuple(span[:2]) for span in own.spans.get(column, {}).values()] == own.places for own in sentences)


def read(path: Path, reading: Reading) -> Table:
    lines = [(number, line) for number, line in read_lines(path, reading.encoding) if line.strip()]
    features, table = list(_features(lines)), Table(str(path), [], [])
    body = [(number, _TOKEN.fullmatch(line)) for number, line in lines if line[0] != "#"]
    expected = f"expected a token as `1-2<tab>4-8<tab>word`, and {len(features)} more column(s)."
    is_sound = [bool(token and len(token[7].split("\t")) >= len(features)) for _, token in body]
    bad = [Row.bad(str(path), number, expected) for (number, _), fine in zip(body, is_sound, strict=True) if not fine]
    tokens = [(number, token) for (number, token), fine in zip(body, is_sound, strict=True) if token and fine]
    sentences = [_sentence(list(own), len(features)) for _, own in groupby(tokens, lambda token: token[1][1])]
    rows = [
        Row({"text": own.text, "tokens": own.tokens, UNITS_COLUMN: "characters"}, str(path), own.line, document=1)
        for own in sentences
    ]
    valued = [
        any(span[2] != UNSET for own in sentences for span in own.spans.get(column, {}).values())
        for column in range(len(features))
    ]
    names: list[str] = []
    for column, (layer, feature) in enumerate(features):
        of_layer = [n for n, (other, own) in enumerate(features) if other == layer and own is not None]
        is_bare = of_layer[:1] == [column] and not any(valued[n] for n in of_layer)
        if feature is None or not (valued[column] or is_bare):
            continue
        names.append(name := LAYERS if is_bare else f"{layer}.{feature}")
        is_a_tag_each = not is_bare and name != USUAL and _is_a_tag_each(sentences, column)
        for row, own in zip(rows, sentences, strict=True):
            cell = row.values.setdefault(name, [])
            for start, end, value in own.spans.get(column, {}).values():
                if value == UNSET and not (is_bare or is_a_tag_each or name in NO_TYPES):
                    table.findings.add("untyped_spans", row.place(), f"Spans have no {name}, and are not read")
                else:
                    kind = layer if is_bare else _unescaped(value)
                    cell.append(kind if is_a_tag_each else [start, end, kind])
    names = list(dict.fromkeys(names)) or [LAYERS]  # without a layer, nobody has opened the document
    table.columns, table.rows = ["text", "tokens", *names, UNITS_COLUMN], sorted(bad + rows, key=lambda row: row.line)
    candidates = [USUAL] if USUAL in names else [name for name in names if name not in NO_TYPES] or names
    table.offer(reading.fields, "spans", candidates)
    return table


FORMAT = FileFormat("webanno", read, fits, ("mark",))
