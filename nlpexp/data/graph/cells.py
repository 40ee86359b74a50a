"""Tables of triples and of types, whose headers look much like their rows."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

from nlpexp.data.columns import choose_columns
from nlpexp.data.columns.roles import has_type_first
from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import Glimpse
from nlpexp.data.formats.detection import detect
from nlpexp.data.formats.grids import ask_about_header
from nlpexp.data.rows import Field, Header, Reading, Row, Table, plain_name
from nlpexp.errors import DataError

TRIPLE = (
    Field("head", ("subject", "source", "entity1", "head_entity", "node1", "subj", "头实体", "实体1"), required=True),
    Field("relation", ("predicate", "rel", "relationship", "relation_type", "关系"), required=True),
    Field("tail", ("object", "target", "entity2", "tail_entity", "node2", "obj", "尾实体", "实体2"), required=True),
)
TYPED = (Field("entity", ("name", "实体"), required=True), Field("type", ("类型",), required=True))
SCORED = (TYPED[0], Field("score", ("pagerank", "rank", "weight"), required=True))
LEAST_ROWS = 20  # to judge a column by


def _cells(row: Row, columns: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", str(row.values.get(column, ""))).strip() for column in columns]


def _by_position(table: Table, fields: Sequence[Field]) -> list[str]:
    """Columns of ids and weights are passed over, and so are those after the ones that are needed."""
    if len(table.columns) <= len(fields):
        columns = table.columns
    else:
        looks = {column: [_cells(row, [column])[0] for row in table.sample()] for column in table.columns}
        worded = [column for column, cells in looks.items() if not all(re.fullmatch(r"[-+\d.,e]*", c) for c in cells)]
        columns = worded if len(worded) >= len(fields) else table.columns
        first = looks[columns[0]]
        is_id = len(set(first)) == len(first) and len({re.sub(r"\d+", "0", cell) for cell in first}) == 1 < len(first)
        columns = columns[is_id and len(columns) > len(fields) :][: len(fields)]
        table.remark(f"Of {len(table.columns)} columns without names, {', '.join(columns)} are read; a header chooses")
    if fields is TYPED and len(columns) == 2 and has_type_first([_cells(row, columns) for row in table.sample()]):
        table.remark("The first column repeats and the second does not, so they are read as type and entity")
        return columns[::-1]
    if len(columns) == len(TRIPLE) and len(rows := table.sample()) >= LEAST_ROWS:
        heads, relations, tails = (len({_cells(row, [column])[0] for row in rows}) for column in columns)
        if 2 * relations > len(rows) and relations > 5 * min(heads, tails):
            raise DataError(
                f"{table.source}: its second column hardly repeats, as relations would. Add a header that names the "
                "columns head, relation and tail, in the order that they have."
            )
    return columns


def _stands_alone(first: Sequence[str], rest: Iterable[Sequence[str]]) -> bool:
    """Whether nothing of a triple occurs again, in a graph whose other relations do."""
    names, relations, count = set(first), set(), 0
    for cells in rest:
        if names & set(cells):
            return False
        relations.add(cells[1])
        count += 1
    return count > 0 and 2 * len(relations) <= count


def read_cells(
    path: Path, fields: Sequence[Field], encoding: str | None, header: Header, findings: Findings
) -> Iterator[tuple[str, list[str]]]:
    """By their names if the table has a usual header, and else in order."""
    names = {plain_name(name) for field in fields for name in (field.name, *field.aliases)}
    reading = Reading(encoding, names, other_headers=False, header=header if header is True else None, fields=fields)
    read = detect(Glimpse(path, reading, may_be_raw=False)).read
    table = read(path, reading)
    named = len({plain_name(column) for column in table.columns} & names)
    is_by_name = named >= len(fields) or (named > 1 and len(table.columns) != len(fields))
    columns = (
        list(choose_columns(table, fields, {}, strict=True).values()) if is_by_name else _by_position(table, fields)
    )
    rows = iter(table.rows)
    for first in list(islice(rows, 1)):
        cells = _cells(first, columns)
        others = (_cells(row, columns) for row in islice(read(path, reading).rows, 1, None) if not row.problem)
        if not table.headerless and sum(plain_name(cell) in names for cell in cells) > 1:
            table.remark("The header has two rows")
            continue
        is_triple = fields is TRIPLE and len(cells) == len(fields) and all(cells)
        if is_triple and header == "auto" and _stands_alone(cells, others):
            if table.headerless:
                raise ask_about_header(first.place(), cells)
            table.remark(f"The first triple, {' '.join(cells):.60}, has no tie to others; if it is a header, remove it")
        rows = chain([first], rows)
    for row in rows:
        row.require_sound()
        if len(cells := _cells(row, columns)) != len(fields) or not all(cells):
            expected = ", ".join(field.name for field in fields)
            raise DataError(f"{row.place()}: expected {expected}; found {cells!r:.80}. Mend it, or add such a header.")
        yield row.place(), cells
    findings.absorb(table.findings)
