"""JSON with an item for each word of a sentence: `["Mira", "B-PER"]`, or `{"text": "Mira", "tag": "B-PER"}`."""

from pathlib import Path
from typing import Any

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import json_values, table_of_objects
from nlpexp.data.rows import Reading, Row, Table, plain_name

KEYS = ("tokens", "words")


def _words(sentence: Any) -> list[dict[str, Any]]:
    items = next((sentence[key] for key in KEYS if key in sentence), None) if isinstance(sentence, dict) else sentence
    if not isinstance(items, list) or not all(isinstance(item, list | dict) for item in items):
        return []
    return [item if isinstance(item, dict) else {str(n): cell for n, cell in enumerate(item)} for item in items]


def fits(file: Glimpse) -> bool:
    sentences = list(map(_words, file.values))
    if not (sentences and all(sentences)):
        return False
    if file.objects:  # the answers may lie beside the words, and not in them
        tags = [field for field in file.reading.fields if field.target]
        names = {plain_name(name) for field in tags for name in (field.name, *field.aliases, *field.fallbacks)}
        return not any(plain_name(key) in names for row in file.objects for key in row)
    # A list of the words and one of their tags would differ in length from row to row.
    return isinstance(file.values[0][0], dict) or len({len(word) for words in sentences for word in words}) == 1


def _row(row: Row, sentence: Any) -> Row:
    if row.problem or not (words := _words(sentence)):
        return Row.bad(row.source, row.line, row.problem or f"expected an item for each word, found {sentence!r:.60}.")
    keys = dict.fromkeys(key for word in words for key in word if key != "id")
    columns = {"tokens" if key == "text" else key: [word.get(key, "") for word in words] for key in keys}
    return row.with_values(
        columns | ({"id": sentence["id"]} if isinstance(sentence, dict) and "id" in sentence else {})
    )


def read(path: Path, reading: Reading) -> Table:
    return table_of_objects(path, lambda: (_row(*pair) for pair in json_values(path, reading.encoding)))


FORMAT = FileFormat("word_lists", read, fits, ("json",))
