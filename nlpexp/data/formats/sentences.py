"""Readers for formats that give a sentence word by word: column files, CoNLL-U, inline tags, parallel files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise, zip_longest
from pathlib import Path

from nlpexp.data.formats.grids import ask_about_header, column_names
from nlpexp.data.formats.layers import BRACKET, TYPED_TAG, from_brackets, is_span_tag
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Field, Reading, Row, Table, plain_name
from nlpexp.data.text import first_lines, read_lines
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

CONLLU_COLUMNS = ["index", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
PARALLEL_NAMES = (("seq.in", "seq.out"), (".words.txt", ".tags.txt"), (".words", ".tags"), (".in", ".out"))
SENTENCE_NAMES = {"sentence", "sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber"}

Block = list[tuple[int, list[str] | str]]
"""The lines of a sentence, each with its cells or with what is wrong there."""

COMMENTS = ("#", "%%", "//", ";;")
_ELEMENT = re.compile(r"</?(s|sentence|p|text|doc|document|posting|article|corpus)(\s[^<>]*)?>\s*")
_METADATA = re.compile(r"#+ ?[\w.:-]+ = ")
_OPENING = re.compile(r"#+ ?(sent_id|id|text) ?=")  # of a sentence, also where no blank line is before it


def split_words(text: str) -> list[str]:
    """Split on ASCII blanks only: the ideographic space is a token in Chinese corpora."""
    return [word for word in re.split(r"[ \t]+", text) if word]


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
                yield from _sentence(block, table.columns, path, document)
                block, document = [], document + ("-DOCSTART-" in cells)
            elif len(cells) == width and cells != header and line[0] not in "#%/;":
                block.append((number, cells))
            elif cells == header:
                continue
            elif layout.is_comment(line, cells, in_sentence=bool(block)):
                if _OPENING.match(line):
                    yield from _sentence(block, table.columns, path, document)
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
        yield from _sentence(block, table.columns, path, document)

    table.rows = rows()
    if reading.by_layout:
        return table
    if names := [table.columns[index] for index in layout.bracketed]:
        table.rows = (_unbracketed(row, names) for row in table.rows)
    return _parted(table)


def _unbracketed(row: Row, columns: Sequence[str]) -> Row:
    row.values |= {name: from_brackets(row.values[name]) for name in columns if not row.problem}
    return row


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


def _parted(table: Table) -> Table:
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
                yield from _sentence(block, names, Path(table.source))
                block = []
            mark = row_mark or mark
            block.append((row.line, row.problem or [row.values[name].strip(" ") or row.values[name] for name in names]))
        yield from _sentence(block, names, Path(table.source))

    grouped = replace(table, columns=names, rows=rows())
    return grouped if reading.by_layout or marks else _parted(grouped)


def _sentence(block: Block, names: list[str], path: Path, document: int = 0) -> Iterator[Row]:
    if problems := [(number, cells) for number, cells in block if isinstance(cells, str)]:
        yield Row.bad(str(path), *problems[0])
    elif block:
        values = {name: [cells[index] for _, cells in block] for index, name in enumerate(names)}
        yield Row(values, str(path), block[0][0], [number for number, _ in block], document=document)


def _features(cell: str) -> dict[str, str]:
    """From `name=B-PER|SpaceAfter=No`. A value may stand without a key."""
    return {key: value for key, _, value in (part.rpartition("=") for part in cell.split("|")) if value != "_"}


def _entity_keys(path: Path, encoding: str | None) -> list[str]:
    """Those under which MISC has tags of a scheme. They may be rare, so the whole file is seen."""
    values = defaultdict(list)
    for cell in {line.rstrip().rpartition("\t")[2] for _, line in read_lines(path, encoding) if line[:1].isdigit()}:
        for key, value in _features(cell).items():
            values[key].append(value)
    return sorted(key for key, some in values.items() if Profile([some]).is_marked)


def read_conllu(path: Path, reading: Reading) -> Table:
    """Universal Dependencies. Multiword ranges (`3-4`) and empty nodes (`8.1`) are not words.

    Where MISC has entities, the column `misc` is their tags. Several layers of them are `misc.<key>`.
    """
    keys = _entity_keys(path, reading.encoding)
    layers = {"misc" if len(keys) == 1 else f"misc.{key}": key for key in keys}

    def rows() -> Iterator[Row]:
        block: Block = []
        sent_id, document = None, 0

        def close() -> Iterator[Row]:
            for row in _sentence(block, CONLLU_COLUMNS, path, document):
                misc = list(map(_features, row.values["misc"])) if layers else []
                row.values |= {name: [word.get(key, "O") for word in misc] for name, key in layers.items()}
                row.values["sent_id"] = sent_id
                yield row

        for number, line in read_lines(path, reading.encoding):
            cells = line.rstrip(" \t").split("\t")
            if not line.strip():
                yield from close()
                block, sent_id = [], None
            elif line.startswith("#"):
                key, _, value = line[1:].partition("=")
                sent_id = value.strip() if key.strip() == "sent_id" else sent_id
                document += key.split()[:1] == ["newdoc"]
            elif len(cells) != len(CONLLU_COLUMNS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                problem = "a CoNLL-U word line has a number and nine more columns, separated by tabs"
                block.append((number, f"{problem}; this one has {len(cells)}: {line[:80]!r}."))
            elif cells[0].isdigit():
                block.append((number, cells))
        yield from close()

    columns = list(dict.fromkeys([*CONLLU_COLUMNS, "sent_id", *layers]))
    rivals = {"tags": [*layers, "upos"]} if layers else {}
    return Table(str(path), columns, rows(), {"tokens": "form", "tags": "upos"}, rivals=rivals)


def read_inline(path: Path, reading: Reading) -> Table:
    """A sentence a line, as `raw sentence####word=TAG word=TAG`."""

    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            if not line.strip():
                continue
            items = [item.rpartition("=") for item in split_words(line.partition("####")[2].replace("\xa0", " "))]
            if not items or not all(word and tag for word, _, tag in items):
                yield Row.bad(str(path), number, f"expected `sentence####word=TAG word=TAG ...`, found {line[:80]!r}.")
                continue
            yield Row({"tokens": [item[0] for item in items], "tags": [item[2] for item in items]}, str(path), number)

    return Table(str(path), ["tokens", "tags"], rows())


def parallel_files(path: Path) -> dict[str, Path]:
    """The files that run line by line with a file of words, by column; empty if `path` is not named like one."""
    words = path / "seq.in" if path.is_dir() else path
    for ending, tags_ending in PARALLEL_NAMES:
        if words.name.endswith(ending) and words.is_file():
            tags = words.with_name(words.name.removesuffix(ending) + tags_ending)
            others = {"tags": tags} | ({"label": words.with_name("label")} if ending == "seq.in" else {})
            return {"tokens": words} | {name: file for name, file in others.items() if file.is_file()}
    return {}


def read_parallel(path: Path, reading: Reading) -> Table:
    """Words in one file, tags in a second and perhaps a sentence label in a third, a sentence a line."""
    files = parallel_files(path)
    note_read(files.values())
    if not files:
        pairs = ", ".join(f"*{words} with *{tags}" for words, tags in PARALLEL_NAMES)
        raise DataError(f"{path} is not one of a pair of parallel files. Name the words file: {pairs}.")

    def rows() -> Iterator[Row]:
        streams = [read_lines(file, reading.encoding) for file in files.values()]
        for number, lines in enumerate(zip_longest(*streams, fillvalue=(0, "")), 1):
            texts = dict(zip(files, (text.strip(" \t") for _, text in lines), strict=True))
            empty = [str(files[name]) for name, text in texts.items() if not text]
            if len(empty) == len(files):
                continue
            if empty:
                yield Row.bad(empty[0], number, "this line is empty or missing, but its parallel file has it.")
                continue
            values = {name: text if name == "label" else split_words(text) for name, text in texts.items()}
            yield Row(values | {"text": texts["tokens"]}, str(files["tokens"]), number)

    return Table(str(files["tokens"]), [*files, "text"], rows())
