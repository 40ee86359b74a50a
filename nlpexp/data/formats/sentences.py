"""Gathers words into sentences, for the files and tables that have a word in each row."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from nlpexp.data.profile import Profile
from nlpexp.data.rows import Field, Reading, Row, Table, plain_name
from nlpexp.errors import DataError

SENTENCE_NAMES = {"sentence", "sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber"}

Block = list[tuple[int, list[str] | str]]
"""The lines of a sentence, each with its cells or with what is wrong there."""


def split_words(text: str) -> list[str]:
    """Split on ASCII blanks only: the ideographic space is a token in Chinese corpora."""
    return [word for word in re.split(r"[ \t]+", text) if word]


def _starts(cells: list[str]) -> list[int]:
    """Where sentences start, if these cells number the words of each, or name the sentence of each word."""
    if all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        drops = [at for at in range(1, len(cells)) if int(cells[at]) != int(cells[at - 1]) + 1]
        if 2 * len(drops) < len(cells) and {cells[at] for at in drops} == {cells[0]}:
            return [0, *drops]
    starts = [0, *(at for at in range(1, len(cells)) if cells[at] not in ("", cells[at - 1]))]
    names = {cells[at] for at in starts}
    is_named = 2 < len(starts) == len(names) < len(cells) / 2 and all(re.search(r"\d", name) for name in names)
    return starts if is_named else []


def parted(table: Table) -> Table:
    """Where no blank line ends a sentence, a column may."""
    if len(sample := table.sample()) != 1 or len(table.columns) < 3:
        return table
    [whole], broken = sample, [row for row in table.rows if row.problem]
    table.rows = [*broken, whole]
    column, starts = max(((name, _starts(cells)) for name, cells in whole.values.items()), key=lambda own: len(own[1]))
    if starts:
        table.remark(f"No blank line ends a sentence, so the numbers in the column {column} part them")
        parts = (slice(*ends) for ends in pairwise([*starts, None]))
        table.rows = broken + [
            Row({name: cells[part] for name, cells in whole.values.items()}, whole.source, lines[0], lines)
            for part in parts
            if (lines := whole.item_lines[part])
        ]
    return table


def _has_a_word_a_row(table: Table, fields: Sequence[Field]) -> bool:
    tokens = {plain_name(name) for field in fields if field.name == "tokens" for name in (field.name, *field.aliases)}
    columns = {name: [row.values[name] for row in table.sample()] for name in table.columns}

    def is_single(name: str) -> bool:
        return 10 * sum(bool(re.search(r"\S \S|^\[.+\]$", cell)) for cell in columns[name]) <= len(columns[name])

    if named := [name for name in columns if plain_name(name) in tokens]:
        return is_single(named[0])
    profiles = {name: Profile(cells) for name, cells in columns.items()}
    if any(own.is_marked and max(own.lengths) == 1 for own in profiles.values()):
        return True
    return table.headerless and len(columns) > 1 and all(map(is_single, columns))


def grouped_words(table: Table, reading: Reading) -> Table:
    """A table with a word in each row, as sentences. An empty row ends one, and so does a new sentence number."""
    if not (sample := table.sample()) or not _has_a_word_a_row(table, reading.fields):
        return table
    marks = next((column for column in table.columns if plain_name(column) in SENTENCE_NAMES), None)
    is_unbroken = marks is None and len(sample) > 200 and all(b.line == a.line + 1 for a, b in pairwise(sample))
    if is_unbroken and not any(_starts([row.values[name] for row in sample]) for name in table.columns):
        raise DataError(
            f"{table.source} has a word in each row, and nothing that ends a sentence. "
            "Leave an empty row after each, or number them in a column called sentence_id."
        )
    names, source_rows = [column for column in table.columns if column != marks], table.rows

    def rows() -> Iterator[Row]:
        block: Block = []
        mark = None
        for row in source_rows:
            row_mark = row.values.get(marks, "").strip() if marks else ""
            if block and (row_mark not in ("", mark) if marks else row.line > block[-1][0] + 1):
                yield from sentence_of(block, names, Path(table.source))
                block = []
            mark = row_mark or mark
            block.append((row.line, row.problem or [row.values[name].strip(" ") or row.values[name] for name in names]))
        yield from sentence_of(block, names, Path(table.source))

    grouped = replace(table, columns=names, rows=rows())
    return grouped if reading.by_layout or marks else parted(grouped)


def sentence_of(block: Block, names: list[str], path: Path, document: int = 0) -> Iterator[Row]:
    if problems := [(number, cells) for number, cells in block if isinstance(cells, str)]:
        yield Row.bad(str(path), *problems[0])
    elif block:
        values = {name: [cells[index] for _, cells in block] for index, name in enumerate(names)}
        yield Row(values, str(path), block[0][0], [number for number, _ in block], document=document)
