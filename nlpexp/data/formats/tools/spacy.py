"""spaCy: `[text, {"entities" or "cats"}]` pairs, `Doc.to_json()`, and the training JSON of its version 2."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import json_values, table_of_objects
from nlpexp.data.formats.tools.marked import NO_SPANS
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Reading, Row, Table


def _is_pair(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and isinstance(value[0], str) and isinstance(value[1], dict)


def _inner(value: Any) -> list[Any]:
    """An annotator for spaCy saves its pairs under `annotations`, with null for a text that was skipped."""
    pairs = value.get("annotations") if isinstance(value, dict) else None
    return pairs if isinstance(pairs, list) and any(map(_is_pair, pairs)) else [value]


def _is_doc(value: dict[str, Any]) -> bool:
    tokens = value.get("tokens")
    has_offsets = isinstance(tokens, list) and any(isinstance(token, dict) and "start" in token for token in tokens)
    return "text" in value and has_offsets


def fits(file: Glimpse) -> bool:
    is_document = any(isinstance(value.get("paragraphs"), list) or _is_doc(value) for value in file.objects)
    return is_document or any(_is_pair(item) for value in file.values for item in _inner(value))


def _of_paragraph(paragraph: dict[str, Any], by_sentence: bool) -> Iterator[dict[str, Any]]:
    sentences = [sentence["tokens"] for sentence in paragraph["sentences"]]
    if not by_sentence:
        text = paragraph.get("raw") or " ".join(token["orth"] for tokens in sentences for token in tokens)
        yield {"text": text, "cats": {cat["label"]: cat["value"] for cat in paragraph.get("cats") or ()} or None}
        return
    for tokens in sentences:
        row = {"tokens": [token["orth"] for token in tokens]}
        for key, column in (("ner", "ner"), ("tag", "pos")):  # "-" is a tag that no one knows
            if any(key in token for token in tokens):
                row[column] = [token[key] for token in tokens] if all(t.get(key, "-") != "-" for t in tokens) else []
        yield row


def _of_value(value: Any, by_sentence: bool) -> Iterator[dict[str, Any]]:
    if _is_pair(value):
        yield {"text": value[0]} | value[1] | ({"entities": NO_SPANS} if value[1].get("entities") == [] else {})
    elif "paragraphs" in value:
        yield from (row for paragraph in value["paragraphs"] for row in _of_paragraph(paragraph, by_sentence))
    else:
        groups = value.get("spans") or {}
        spans = {f"spans.{k}": v for k, v in groups.items()} if isinstance(groups, dict) else {"spans": groups}
        others = {k: v for k, v in value.items() if k not in ("tokens", "sents", "spans")}
        yield others | spans | {UNITS_COLUMN: "characters"}


def read(path: Path, reading: Reading) -> Table:
    by_sentence = any(field.answer == "spans" for field in reading.fields)

    def rows() -> Iterator[Row]:
        for row, outer in json_values(path, reading.encoding):
            values = [] if row.problem else _inner(outer)
            if row.problem:
                yield row
            for number, value in ((number, value) for number, value in enumerate(values, 1) if value is not None):
                row.within_line = number if len(values) > 1 else row.within_line
                try:
                    yield from map(row.with_values, list(_of_value(value, by_sentence)))
                except (KeyError, TypeError, AttributeError):
                    yield Row.bad(row.source, row.line, f"not a pair or a document as spaCy writes one: {value!r:.60}.")

    table = table_of_objects(path, rows)
    table.offer(
        reading.fields, "spans", [name for name in table.columns if name == "ents" or name.startswith("spans.")]
    )
    return table


FORMAT = FileFormat("spacy", read, fits, ("json",))
