"""A label, a space and the text on each line, as TREC's questions and many sentiment sets have it."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError

_LINE = re.compile(r"\s*(\S+)\s+(?:\|\|\| )?(\S.*)")
_CODE = re.compile(r"[-+]?\d+|[A-Z]{2,}|[^\W\d]\w*[:_][\w:]+")  # which no sentence starts with


def fits(file: Glimpse) -> bool:
    lines = [_LINE.fullmatch(line) for line in file.filled]
    firsts = Counter(line[1] for line in lines if line)
    is_table = file.has_header or 2 * sum("\t" in line for line in file.filled) > len(lines)
    if is_table or firsts.total() < 0.9 * len(lines) or not 2 <= len(firsts) <= 0.6 * len(lines):
        return False
    is_table = any(10 * sum(mark in line.replace("|||", "") for line in file.filled) > 9 * len(lines) for mark in ",;|")
    if is_table or any(re.search('[,;|"]', word) for word in firsts):
        return False
    if all(map(_CODE.fullmatch, firsts)):
        return True
    if file.may_be_raw or 20 * list(firsts.values()).count(1) > len(lines):  # as the first words of sentences are
        return False
    raise DataError(
        f"{file.path} has no column of labels. If the first word of each line is its label "
        f"({', '.join(word for word, _ in firsts.most_common(5)):.80}), add dataset.format=label_first."
    )


def read(path: Path, reading: Reading) -> Table:
    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            if match := _LINE.fullmatch(line):
                yield Row({"label": match[1], "text": match[2]}, str(path), number)
            elif line.strip():
                yield Row.bad(str(path), number, f"expected a label, a space and the text, found {line[:80]!r}.")

    table = Table(str(path), ["label", "text"], rows())
    table.remark("The first word of each line is read as its label")
    return table


FORMAT = FileFormat("label_first", read, fits)
