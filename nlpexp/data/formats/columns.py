"""Column files, as of CoNLL: a word and its tags on each line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from nlpexp.data.formats.grids import ask_about_header, column_names
from nlpexp.data.formats.layers import BRACKET, TYPED_TAG, from_brackets, is_span_tag
from nlpexp.data.formats.sentences import Block, parted, sentence_of, split_words
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Reading, Row, Table, plain_name
from nlpexp.data.text import first_lines, read_lines

COMMENTS = ("#", "%%", "//", ";;")
_ELEMENT = re.compile(r"</?(s|sentence|p|text|doc|document|posting|article|corpus)(\s[^<>]*)?>\s*")
_METADATA = re.compile(r"#+ ?[\w.:-]+ = ")
_OPENING = re.compile(r"#+ ?(sent_id|id|text) ?=")  # of a sentence, also where no blank line is before it


def split_cells(line: str, tabs: bool) -> list[str]:
    if tabs and "\t" in line.rstrip(" \t"):
        return [cell.strip(" ") or cell for cell in line.rstrip(" \t").split("\t")]
    cells = split_words(line)
    # Character-level files write a space in the text as a line that starts with one.
    return [" ", *cells] if len(cells) == 1 and line.startswith("  ") else cells


def column_shape(sample: list[str]) -> tuple[int, bool]:
    """The usual number of cells in a line, and whether tabs separate them."""
    lines = [line for line in sample if line.strip(" \t") and not line.startswith("-DOCSTART-")]
    lines = [line for line in lines if not (line.startswith(COMMENTS) or _ELEMENT.fullmatch(line))] or lines
    tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    widths = Counter(len(split_cells(line, tabs)) for line in lines)
    return (widths.most_common(1)[0][0] if widths else 1), tabs


class _Layout:
    """How the lines of a column file are to be read, as its first lines show."""

    def __init__(self, sample: list[str], reading: Reading, source: str) -> None:
        self.width, self.tabs = column_shape(sample)
        lines = [(number, line) for number, line in enumerate(sample, 1) if not line.startswith((*COMMENTS, "-DOC"))]
        split = [(number, split_cells(line, self.tabs)) for number, line in lines if not _ELEMENT.fullmatch(line)]
        usual = [cells for _, cells in split if len(cells) == self.width]
        columns = [Profile([[cell] for cell in column]) for column in zip(*usual[1:] or usual, strict=True)]
        schemes = [index for index, column in enumerate(columns) if column.kind == "tags"]
        self.anchor = next((index for index in reversed(schemes) if all(map(is_span_tag, columns[index].items))), None)
        """A column that has nothing but tags of a scheme. It tells a word's line from any other."""
        self.tags = set() if self.anchor is None else set(columns[self.anchor].items)
        self.words = next((n for n, own in enumerate(columns) if n not in schemes and not own.is_positions), 0)
        self.bracketed = [
            n for n, own in enumerate(columns) if len(own.items) > 1 and all(map(BRACKET.fullmatch, own.items))
        ]
        self.longer = Counter(tuple(cells[self.width - 1 :]) for _, cells in split if len(cells) > self.width)
        number, first = next(((number, cells) for number, cells in split if cells), (0, []))
        is_header = len(first) == self.width > 1 and self._is_header(first, reading, f"{source}:{number}")
        self.header = first if is_header else None

    def _is_header(self, cells: list[str], reading: Reading, place: str) -> bool:
        known = sum(plain_name(cell) in reading.names for cell in cells)
        if known > 1 or reading.header is True:
            return not any(cell in self.tags for cell in cells)
        if self.anchor is None or is_span_tag(cells[self.anchor]) or reading.header is False:
            return False
        if not known and reading.header == "auto" and all(cell[0].isalpha() for cell in cells if cell):
            raise ask_about_header(place, cells)
        return bool(known)

    def is_comment(self, line: str, cells: list[str], *, in_sentence: bool) -> bool:
        """`# O` is the token `#` with its tag, and `#news O` a hashtag."""
        if not line.startswith(COMMENTS):
            return False
        is_bare = not cells[0].partition(" ")[0].strip("#%/;")
        if len(cells) != self.width:
            is_spaced = len(cells) > 1 or " " in line.strip()
            is_opening = not in_sentence and (is_bare or (is_spaced and self.tags.isdisjoint(cells)))
            return len(cells) > self.width or (is_bare and is_spaced) or is_opening
        if _METADATA.match(line) or (self.tabs and "\t" not in line) or (self.width == 1 and " " in line):
            return True
        if self.anchor is not None:
            return not is_span_tag(cells[self.anchor]) and (is_bare or not in_sentence)
        return is_bare and " " in cells[0]

    def rejoined(self, cells: list[str]) -> list[str] | None:
        """For a line with too many cells, if spaces in its word or in its type explain them."""
        if self.tabs or self.anchor is None or len(cells) < self.width:
            return None
        last = self.width - 1
        typed = [index for index in range(last, len(cells) - 1) if TYPED_TAG.fullmatch(cells[index])]
        if self.anchor == last and typed and not (cells[-1] == "O" or TYPED_TAG.fullmatch(cells[-1])):
            if cells[typed[-1]] in self.tags and self.longer[tuple(cells[typed[-1] :])] < 2:
                return None  # a whole tag, and a stray cell
            cells = [*cells[: typed[-1]], " ".join(cells[typed[-1] :])]
        stop = self.words + len(cells) - last
        if any(cell == "O" or cell in self.tags for cell in cells[self.words + 1 : stop]):
            return None  # two lines in one
        cells = [*cells[: self.words], " ".join(cells[self.words : stop]), *cells[stop:]]
        return cells if is_span_tag(cells[self.anchor]) else None


def read_columns(path: Path, reading: Reading) -> Table:
    """A word a line and a blank line between sentences."""
    sample = first_lines(path, reading.encoding)
    if not any(line.strip() for line in sample):
        return Table(str(path), [], [])
    layout = _Layout(sample, reading, str(path))
    width, tabs, header = layout.width, layout.tabs, layout.header
    table = Table(str(path), column_names(header or [""] * width), (), headerless=header is None)

    def rows() -> Iterator[Row]:
        block: Block = []
        document = 0
        for number, line in read_lines(path, reading.encoding):
            cells = split_cells(line, tabs)
            if not cells or "-DOCSTART-" in cells[:2] or (line[0] == "<" and width > 1 and _ELEMENT.fullmatch(line)):
                yield from sentence_of(block, table.columns, path, document)
                block, document = [], document + ("-DOCSTART-" in cells)
            elif len(cells) == width and cells != header and line[0] not in "#%/;":
                block.append((number, cells))
            elif cells == header:
                continue
            elif layout.is_comment(line, cells, in_sentence=bool(block)):
                if _OPENING.match(line):
                    yield from sentence_of(block, table.columns, path, document)
                    block = []
                elif block or re.match(r"#\w", line):
                    message = "Lines that have no tag are read as comments"
                    table.findings.add("comments", f"{path}:{number}", message, example=repr(line[:40]))
            elif len(cells) == width:
                block.append((number, cells))
            elif rejoined := layout.rejoined(cells):
                message = "Lines with more cells are read as a word or a type that holds a space"
                example = repr(next(cell for cell in rejoined if " " in cell))
                table.findings.add("spaced_cells", f"{path}:{number}", message, example=example)
                block.append((number, rejoined))
            else:
                advice = "Give each word one line with all its columns, and leave a blank line between sentences."
                block.append((number, f"{len(cells)} column(s) where the file has {width}: {line[:80]!r}. {advice}"))
        yield from sentence_of(block, table.columns, path, document)

    table.rows = rows()
    if reading.by_layout:
        return table
    if names := [table.columns[index] for index in layout.bracketed]:
        table.rows = (_unbracketed(row, names) for row in table.rows)
    return parted(table)


def _unbracketed(row: Row, columns: Sequence[str]) -> Row:
    row.values |= {name: from_brackets(row.values[name]) for name in columns if not row.problem}
    return row
