"""Entities that are marked in the text itself, a sentence a line: as `<PER>Mira</PER>`, `[Mira](PER)` and the like."""

import html
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import first_lines, read_lines
from nlpexp.errors import DataError

Unmarked = tuple[str, list[list[int | str]]]
"""A text, and the start, end and type of each span in it."""

_TYPE = r"(?P<type>[^\W\d][\w-]*(?:\.[A-Za-z]\w+)?)"
BRACKETS = tuple(
    re.compile(pattern)
    for pattern in (
        rf"<START:{_TYPE}> *(?P<words>.+?) *<END>",  # OpenNLP
        rf"\[(?P<words>[^\[\]]+)\]\({_TYPE}(?::(?!//)[^()]*)?\)",  # Markdown, as Rasa has it
        rf"\[@(?P<words>[^\[\]]+)#{_TYPE}\*\]",  # YEDDA
        rf"\[{_TYPE} : (?P<words>[^\[\]]+)\]",  # SLURP and MASSIVE
        rf"\{{\{{{_TYPE}: ?(?P<words>[^{{}}]+)\}}\}}",  # BosonNLP
        r"<(?P<words>[^<>]+):(?P<type>[A-Z][A-Z_]+)>",  # KLUE
        r"\[(?P<type>[A-Z][A-Z_]{2,}) +(?P<words>[^\[\]]+?) *\]",  # CogComp
    )
)
_ELEMENT = re.compile(r"<(?P<closes>/?)(?P<name>[^\W\d][\w.:-]*)(?P<attributes>\s[^<>]*)?/?>")
_NAMED_TYPE = re.compile(r"""\b(?i:type|label|class|category|tag)\s*=\s*(?:"([^"]+)"|'([^']+)'|([\w-]+))""")
# Elements that lay a text out, and name no type.
LAYOUT = {"s", "sent", "sentence", "p", "text", "doc", "document", "corpus", "body", "headline"}
LAYOUT |= {"a", "b", "i", "u", "em", "strong", "sub", "sup", "font", "div", "li"}
LEAST_SHARE = 0.1  # of the lines have a mark


def unbracket(line: str, pattern: re.Pattern[str], types: Callable[[re.Match[str]], Sequence[str]]) -> Unmarked:
    """`pattern` has a group `words`, which stays in the text."""
    text, spans, at = "", list[list[int | str]](), 0
    for mark in pattern.finditer(line):
        text += line[at : mark.start()]
        spans += [[len(text), len(text) + len(mark["words"]), kind] for kind in types(mark)]
        text, at = text + mark["words"], mark.end()
    return text + line[at:], spans


def _unescaped(text: str) -> str:
    return re.sub(r"&#?\w+;", lambda reference: html.unescape(reference[0]), text)


def _untag(line: str, names: Collection[str]) -> Unmarked:
    """Only `names` are elements, so that `<unk>` stays a word."""
    text, spans, at = "", list[list[int | str]](), 0
    opened: list[tuple[str, int, str]] = []
    for tag in (tag for tag in _ELEMENT.finditer(line) if tag["name"] in names):
        text, at, name = text + _unescaped(line[at : tag.start()]), tag.end(), tag["name"]
        if name.lower() in LAYOUT or tag[0].endswith("/>"):
            continue
        if not tag["closes"]:
            named = _NAMED_TYPE.search(tag["attributes"] or "")
            opened.append((name, len(text), "".join(named.groups("")) if named else name))
        elif opened and opened[-1][0] == name:
            _, start, kind = opened.pop()
            spans.append([start, len(text), kind])
        elif text.strip():
            raise DataError(f"{tag[0]} closes nothing. Open it in the same line, and nest the marks.")
    text += _unescaped(line[at:])
    if opened and text.strip():
        raise DataError(f"<{opened[-1][0]}> is not closed. Add </{opened[-1][0]}> in the same line.")
    return text, spans


def _closed(lines: Iterable[str]) -> set[str]:
    return {tag["name"] for line in lines for tag in _ELEMENT.finditer(line) if tag["closes"]}


def _has_element(line: str) -> bool:
    """Amid text. A record in XML has none outside its elements."""
    names = [name for name in _closed([line]) if name.lower() not in LAYOUT and f"<{name}" in line]
    outside = re.sub(rf"<({'|'.join(map(re.escape, names))})\b[^<>]*>[^<>]*</\1>", "", line)
    return bool(names and _ELEMENT.sub("", outside).strip())


def _commonest(lines: Sequence[str]) -> tuple[re.Pattern[str] | None, int]:
    """The way of marking, where None is by elements, and the number of lines that have it."""
    counts: Counter[re.Pattern[str] | None] = Counter({None: sum(map(_has_element, lines))})
    counts.update(pattern for line in lines for pattern in BRACKETS if pattern.search(line))
    return counts.most_common(1)[0]


def fits(file: Glimpse) -> bool:
    lines = [line for line in file.filled if _ELEMENT.sub("", line).strip()]
    has_header = file.has_header and not file.filled[0].startswith("<")
    if has_header or {".csv", ".tsv"} & file.suffixes or 2 * sum("\t" in line for line in lines) > len(lines):
        return False
    # Text to be tagged may hold a few marks of its own.
    return _commonest(lines)[1] > (0.3 if file.may_be_raw else LEAST_SHARE) * len(lines)


def read(path: Path, reading: Reading) -> Table:
    unmark: Callable[[str], Unmarked]
    if pattern := _commonest(first_lines(path, reading.encoding))[0]:
        unmark = partial(unbracket, pattern=pattern, types=lambda mark: [mark["type"]])
    else:
        unmark = partial(_untag, names=_closed(line for _, line in read_lines(path, reading.encoding)))

    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            try:
                text, spans = unmark(line)
            except DataError as error:
                yield Row.bad(str(path), number, str(error))
                continue
            if text.strip():
                yield Row({"text": text, "spans": spans, UNITS_COLUMN: "characters"}, str(path), number)

    table = Table(str(path), ["text", "spans", UNITS_COLUMN], rows())
    table.remark("The marks in the text are read as its entities")
    return table


FORMAT = FileFormat("markup", read, fits)
