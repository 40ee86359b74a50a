"""Readers for formats that give a sentence word by word: column files, CoNLL-U, inline tags, parallel files."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from pathlib import Path

from nlpexp.data.formats.layers import SPAN_TAG, choose_layer
from nlpexp.data.rows import Field, Reading, Row, Table, plain_name
from nlpexp.data.text import first_lines, read_lines
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

CONLLU_COLUMNS = ["index", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
PARALLEL_NAMES = (("seq.in", "seq.out"), (".words.txt", ".tags.txt"), (".words", ".tags"), (".in", ".out"))
SENTENCE_NAMES = {"sentence", "sentenceid", "sentid", "sentenceidx", "sentenceno", "sentencenumber"}

Block = list[tuple[int, list[str] | str]]
"""The lines of a sentence, each with its cells or with what is wrong there."""

_METADATA = re.compile(r"# ?[\w.-]+ = ")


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
    lines = [line for line in lines if not line.startswith("#")] or lines
    tabs = 2 * sum("\t" in line.strip() for line in lines) > len(lines)
    widths = Counter(len(split_cells(line, tabs)) for line in lines)
    return (widths.most_common(1)[0][0] if widths else 1), tabs


def _word_and_tag_columns(rows: list[list[str]]) -> dict[str, str]:
    """Usually the first and the last. A column that counts the words is passed over, and tags may come first."""
    columns = list(zip(*rows, strict=True))
    if len(columns) < 2:
        return {"tokens": "0"}
    counts = len(columns) > 2 and all(cell.isdecimal() for cell in columns[0])
    first, last = int(counts), len(columns) - 1
    tagged = [sum(bool(SPAN_TAG.fullmatch(cell)) for cell in columns[end]) >= 0.95 * len(rows) for end in (first, last)]
    few = len(rows) >= 20 and 2 * len(set(columns[first])) <= len(set(columns[last]))
    if not tagged[1] and (tagged[0] or few):
        return {"tokens": str(first + 1), "tags": str(first)}
    return {"tokens": str(first), "tags": str(last)}


def read_columns(path: Path, reading: Reading) -> Table:
    """A word a line and a blank line between sentences."""
    sample = first_lines(path, reading.encoding)
    width, tabs = column_shape(sample)
    if not any(line.strip() for line in sample):
        return Table(str(path), [], [])
    names = [str(index) for index in range(width)]
    usual = [cells for line in sample if len(cells := split_cells(line, tabs)) == width and line[0] not in "#-"]
    header = usual.pop(0) if usual and width > 1 and sum(plain_name(c) in reading.names for c in usual[0]) > 1 else None

    def rows() -> Iterator[Row]:
        block: Block = []
        document = 0
        for number, line in read_lines(path, reading.encoding):
            cells = split_cells(line, tabs)
            if not cells or "-DOCSTART-" in cells[:2]:
                yield from _sentence(block, names, path, document)
                block, document = [], document + bool(cells)
            elif cells == header or (line.startswith("#") and not block and _is_comment(line, cells, width, tabs)):
                continue
            elif len(cells) != width:
                advice = "Give each word one line with all its columns, and leave a blank line between sentences."
                block.append((number, f"{len(cells)} column(s) where the file has {width}: {line[:80]!r}. {advice}"))
            else:
                block.append((number, cells))
        yield from _sentence(block, names, path, document)

    table = Table(str(path), names, rows(), _word_and_tag_columns(usual or [names]))
    choose_layer(table, usual)
    return table


def grouped_words(table: Table, fields: Sequence[Field]) -> Table:
    """A table with a word in each row, as sentences. An empty row ends one, and so does a new sentence number."""
    tokens = {plain_name(name) for field in fields if field.name == "tokens" for name in (field.name, *field.aliases)}
    words = next((column for column in table.columns if plain_name(column) in tokens), None)
    sample = table.sample()
    if table.headerless and len(table.columns) > 1 and sample:
        table.defaults = _word_and_tag_columns(
            [[row.values[c].strip().partition(" ")[0] for c in table.columns] for row in sample]
        )
        words = table.defaults["tokens"]
    if (
        words is None
        or not sample
        or 10 * sum(bool(re.search(r"\S \S|^\[.+\]$", row.values[words])) for row in sample) > len(sample)
    ):
        return table
    marks = next((column for column in table.columns if plain_name(column) in SENTENCE_NAMES), None)
    if marks is None and len(sample) > 200 and all(b.line == a.line + 1 for a, b in pairwise(sample)):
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

    grouped = Table(table.source, names, rows(), table.defaults, findings=table.findings, rivals=table.rivals)
    if table.headerless:
        choose_layer(grouped, [[row.values[column].strip() for column in table.columns] for row in sample])
    return grouped


def _is_comment(line: str, cells: list[str], width: int, tabs: bool) -> bool:
    """`# O` is the token `#` with its tag, and `#news O` a hashtag."""
    if len(cells) != width:
        return cells[0] == "#" or len(cells) > width
    return bool(_METADATA.match(line)) or (tabs and "\t" not in line) or (width == 1 and " " in line)


def _sentence(block: Block, names: list[str], path: Path, document: int = 0) -> Iterator[Row]:
    if problems := [(number, cells) for number, cells in block if isinstance(cells, str)]:
        yield Row.bad(str(path), *problems[0])
    elif block:
        values = {name: [cells[index] for _, cells in block] for index, name in enumerate(names)}
        yield Row(values, str(path), block[0][0], [number for number, _ in block], document=document)


def read_conllu(path: Path, reading: Reading) -> Table:
    """Universal Dependencies. Multiword ranges (`3-4`) and empty nodes (`8.1`) are not words."""

    def rows() -> Iterator[Row]:
        block: Block = []
        sent_id, document = None, 0

        def close() -> Iterator[Row]:
            for row in _sentence(block, CONLLU_COLUMNS, path, document):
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

    return Table(str(path), [*CONLLU_COLUMNS, "sent_id"], rows(), {"tokens": "form", "tags": "upos"})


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
