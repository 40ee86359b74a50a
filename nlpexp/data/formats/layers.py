"""Which of a column file's last tag columns holds the entities, where they share a scheme."""

import re
from collections.abc import Sequence

from nlpexp.data.rows import Row, Table

SPAN_TAG = re.compile(r"O|[BIESMLUT]([-_].+)?")
NESTED = "nested"
CHUNKS = {"NP", "VP", "PP"}


def _types(column: Sequence[str]) -> set[str]:
    return {tag[2:] for tag in column if tag != "O"}


def choose_layer(table: Table, rows: Sequence[Sequence[str]]) -> None:
    """The last is the default. It yields to the one before if nested in that, and is its rival if of like types."""
    columns = list(zip(*rows, strict=True))
    last = at = len(columns) - 1
    if table.defaults.get("tags") != str(last):
        return
    while at > 1 and all(SPAN_TAG.fullmatch(tag) for column in columns[at - 1 : at + 1] for tag in column):
        outer, inner = columns[at - 1 : at + 1]
        around = [outer_tag != "O" for outer_tag, tag in zip(outer, inner, strict=True) if tag != "O"]
        if _types(outer) & CHUNKS or outer == inner or not _types(outer):
            break
        if sum(around) >= 0.8 * len(around) and 2 * len(around) <= len(outer) - outer.count("O"):
            at -= 1
            continue
        if 2 * len(_types(inner) & _types(outer)) > len(_types(inner)):
            table.rivals["tags"] = [str(at - 1), str(at)]
        break
    table.defaults["tags"] = str(at)
    if at != last:
        table.remark(f"Column {at} has the tags, since those after it are nested in it; dataset.columns.tags chooses")

        def with_layers(row: Row) -> Row:
            row.values[NESTED] = [row.values.get(str(column)) for column in range(at + 1, last + 1)]
            return row

        table.defaults[NESTED], table.rows = NESTED, map(with_layers, table.rows)
