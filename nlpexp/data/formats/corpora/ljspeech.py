"""LJSpeech: `name|text` or `name|text|text with its numbers spelt out`, with no header and no quoting."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines


def fits(file: Glimpse) -> bool:
    return bool(re.match(r"[^\t,;]+\|", file.filled[0])) and not file.has_header


def read(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            name, *texts = line.split("|")
            if line.strip() and len(texts) not in (1, 2):
                yield Row.bad(str(path), number, f"expected `name|text|normalised text`, found {line[:80]!r}.")
            elif texts:
                values = {"id": name, "raw": texts[0], "text": texts[-1] or texts[0], "audio": name}
                yield Row(values, str(path), number)

    return Table(str(path), ["id", "raw", "text", "audio"], rows())


FORMAT = FileFormat("ljspeech", read, fits)
