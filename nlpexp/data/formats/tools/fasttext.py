"""fastText: a text a line, in which each word that starts with `__label__` is a label."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
_COMMENT = re.compile(r"\s__comment__.*")  # as doccano appends them


def fits(file: Glimpse) -> bool:
    labels = [label for line in file.filled for label in _LABEL.findall(line)]
    # In `__label__a,some text` the comma separates columns.
    return (
        bool(labels)
        and 2 * sum(bool(re.search(r'[,;"]', label)) for label in labels) < len(labels)
        and (bool(_LABEL.search(file.filled[0])) or (not file.has_header and 10 * len(labels) >= len(file.filled)))
    )


def read(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            if line.strip():
                labels = list(dict.fromkeys(_LABEL.findall(line)))
                text = _COMMENT.sub("", _LABEL.sub("", line))
                yield Row({"text": text, "label": labels or None}, str(path), number)

    return Table(str(path), ["text", "label"], rows())


FORMAT = FileFormat("fasttext", read, fits)
