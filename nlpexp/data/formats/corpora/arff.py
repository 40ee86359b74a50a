"""Weka's ARFF: the attributes, and then a row a line, dense or sparse."""

import re
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table, plain_name
from nlpexp.data.text import Lines, read_lines
from nlpexp.errors import DataError

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"(?i:@attribute)\s+({_QUOTED}|[^\s{{]+)\s*(.+)")
_CELL = re.compile(rf"\s*+({_QUOTED}|[^,\t'\"%][^,\t%]*+) *+(?:\t*+(?:%.*)?$|\t*+,|\t)")
_INDEX = re.compile(r"\s*(\d+)\s")
_WEIGHT = re.compile(r",\s*\{[\d.eE+-]+\}$")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def _statements(lines: Lines) -> Lines:
    return ((number, text) for number, line in lines if (text := line.strip()) and text[0] != "%")


def fits(file: Glimpse) -> bool:
    _, first = next(_statements(enumerate(file.lines)), (0, ""))
    return bool(re.match(r"(?i:@relation)\s", first))


def _value(cell: str) -> str | None:
    if cell[0] not in "'\"":
        return None if cell == "?" else cell
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1])


def _cells(text: str, *, indexed: bool = False) -> dict[int, str | None]:
    """By position. In a sparse row, each has its own before it."""
    cells: dict[int, str | None] = {}
    at = 0
    while at < len(text):
        index = _INDEX.match(text, at) if indexed else None
        if not (cell := _CELL.match(text, index.end() if index else at)) or (indexed and not index):
            raise DataError(f"expected a value at {text[at:]!r:.40}. Quote texts, and write a quote in one as \\'.")
        cells[int(index[1]) if index else len(cells)], at = _value(cell[1].strip()), cell.end()
    return cells


def _attributes(path: Path, statements: Lines) -> dict[str, str]:
    """The type of each."""
    types: dict[str, str] = {}
    for number, line in statements:
        if line.lower().startswith("@data"):
            return types
        if attribute := _ATTRIBUTE.fullmatch(line):
            types[_value(attribute[1]) or "?"] = attribute[2]
        elif not line.lower().startswith("@relation"):
            raise DataError(f"{path}:{number}: expected `@attribute NAME TYPE` or `@data`, found {line[:80]!r}.")
    raise DataError(f"{path} has no line `@data`. Add it above the rows.")


def _values(line: str, types: dict[str, str]) -> dict[str, str | None]:
    if line[0] == "{":
        cells = _cells(line[1:].removesuffix("}").strip(), indexed=True)
        for index, kind in enumerate(types.values()):  # what is left out is 0, or a list's first value
            if index not in cells:
                cells[index] = _cells(kind[1 : kind.rfind("}")].strip()).get(0) if kind[0] == "{" else "0"
    else:
        cells = _cells(line)
    if len(cells) != len(types):
        raise DataError(f"{len(cells)} values for {len(types)} attributes. Put quotes around a text.")
    return {name: cells[index] for index, name in enumerate(types)}


def read(path: Path, reading: Reading) -> Table:
    statements = _statements(read_lines(path, reading.encoding))
    types = _attributes(path, statements)

    def rows() -> Iterator[Row]:
        for number, line in statements:
            try:
                yield Row(_values(_WEIGHT.sub("", line), types), str(path), number)
            except DataError as error:
                yield Row.bad(str(path), number, str(error))

    table = Table(str(path), list(types), rows())
    nominal = [name for name, kind in types.items() if kind[0] == "{"]
    if len(nominal) == 1 and not any(plain_name(name) in reading.names for name in types):
        table.offer(reading.fields, "labels", nominal)
    return table


FORMAT = FileFormat("arff", read, fits, ("mark",))
