"""PubTator: `ID|t|title`, `ID|a|abstract`, and a line for each mention, whose offsets run through both."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines

_PASSAGE = re.compile(r"[^|\t]+\|[a-z]\w*\|(.*)")
_MENTION = re.compile(r"[^\t]+\t(\d{1,9})\t(\d{1,9})\t([^\t]*)\t([^\t]+)(\t.*)?")
_RELATION = re.compile(r"[^\t]+\t[^\W\d][^\t]*\t.+")


def fits(file: Glimpse) -> bool:
    title = re.match(r"([^|\t]+)\|t\|", file.filled[0])
    return bool(title and all(line.startswith((f"{title[1]}|a|", f"{title[1]}\t")) for line in file.filled[1:2]))


def _id(line: tuple[int, str]) -> str:
    return re.split(r"[|\t]", line[1], maxsplit=1)[0].strip()


def _span(text: str, mention: re.Match[str]) -> dict[str, Any]:
    start, end = int(mention[1]), int(mention[2])
    # Some corpora blank out a mention's quotation marks, or a text's letters outside ASCII.
    is_alike = re.findall(r"(?a)\w", text[start:end]) == re.findall(r"(?a)\w", mention[3]) != []
    return {"start": start, "end": end, "label": mention[4], "text": text[start:end] if is_alike else mention[3]}


def _document(source: str, id: str, lines: Iterable[tuple[int, str]], findings: Findings) -> Row:
    passages, mentions, numbers = [], [], []
    for number, line in lines:
        numbers.append(number)
        if passage := _PASSAGE.fullmatch(line):
            passages.append(passage[1])
        elif passages and (mention := _MENTION.fullmatch(line)):
            mentions.append(mention)
        elif passages and _RELATION.fullmatch(line):
            findings.add("relations", f"{source}:{number}", "Relations are not read")
        else:
            expected = "`ID|t|title`, or below it ID, start, end, mention and type with tabs between"
            return Row.bad(source, number, f"expected {expected}; found {line[:80]!r}.")
    text = " ".join(passages)
    return Row({"id": id, "text": text, "spans": [_span(text, mention) for mention in mentions]}, source, numbers[0])


def read(path: Path, reading: Reading) -> Table:
    findings = Findings()

    def rows() -> Iterator[Row]:
        # A blank line has no id, and so parts two documents that share theirs.
        for id, lines in groupby(read_lines(path, reading.encoding), _id):
            if filled := [line for line in lines if line[1].strip()]:
                yield _document(str(path), id, filled, findings)

    return Table(str(path), ["id", "text", "spans"], rows(), findings=findings)


FORMAT = FileFormat("pubtator", read, fits, ("mark",))
