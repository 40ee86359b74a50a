"""Readers for formats that give a sentence word by word: column files, CoNLL-U, inline tags, parallel files."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path

from nlpexp.data.rows import Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError

CONLLU_COLUMNS = ["index", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
PARALLEL_NAMES = (("seq.in", "seq.out"), (".words.txt", ".tags.txt"), (".words", ".tags"), (".in", ".out"))
SAMPLE_LINES = 2000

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


def read_columns(path: Path, encoding: str | None) -> Table:
    """A word a line and a blank line between sentences. The word comes first and the tag last."""
    width, tabs = column_shape([line for _, line in islice(read_lines(path, encoding), SAMPLE_LINES)])
    names = [str(index) for index in range(width)]

    def rows() -> Iterator[Row]:
        block: list[tuple[int, list[str]]] = []
        for number, line in read_lines(path, encoding):
            cells = split_cells(line, tabs)
            if not cells or cells[0] == "-DOCSTART-":
                yield from _sentence(block, names, path)
                block = []
            elif line.startswith("#") and not block and _is_comment(line, cells, width, tabs):
                continue
            elif len(cells) != width:
                raise DataError(
                    f"{path}:{number}: {len(cells)} column(s) where the file has {width}: {line[:80]!r}. "
                    "Give each word one line with all its columns, and leave a blank line between sentences."
                )
            else:
                block.append((number, cells))
        yield from _sentence(block, names, path)

    return Table(str(path), names, rows(), {"tokens": "0"} | ({"tags": names[-1]} if width > 1 else {}))


def _is_comment(line: str, cells: list[str], width: int, tabs: bool) -> bool:
    """`# O` is the token `#` with its tag, and `#news O` a hashtag."""
    if len(cells) != width:
        return cells[0] == "#" or len(cells) > width
    return bool(_METADATA.match(line)) or (tabs and "\t" not in line) or (width == 1 and " " in line)


def _sentence(block: list[tuple[int, list[str]]], names: list[str], path: Path) -> Iterator[Row]:
    if block:
        values = {name: [cells[index] for _, cells in block] for index, name in enumerate(names)}
        yield Row(values, str(path), block[0][0], [number for number, _ in block])


def read_conllu(path: Path, encoding: str | None) -> Table:
    """Universal Dependencies. Multiword ranges (`3-4`) and empty nodes (`8.1`) are not words."""

    def rows() -> Iterator[Row]:
        block: list[tuple[int, list[str]]] = []
        sent_id = None

        def close() -> Iterator[Row]:
            for row in _sentence(block, CONLLU_COLUMNS, path):
                row.values["sent_id"] = sent_id
                yield row

        for number, line in read_lines(path, encoding):
            cells = line.rstrip(" \t").split("\t")
            if not line.strip():
                yield from close()
                block, sent_id = [], None
            elif line.startswith("#"):
                key, _, value = line[1:].partition("=")
                sent_id = value.strip() if key.strip() == "sent_id" else sent_id
            elif len(cells) != len(CONLLU_COLUMNS) or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                raise DataError(
                    f"{path}:{number}: a CoNLL-U word line has a number and nine more columns, separated by tabs; "
                    f"this one has {len(cells)}: {line[:80]!r}."
                )
            elif cells[0].isdigit():
                block.append((number, cells))
        yield from close()

    return Table(str(path), [*CONLLU_COLUMNS, "sent_id"], rows(), {"tokens": "form", "tags": "upos"})


def read_inline(path: Path, encoding: str | None) -> Table:
    """A sentence a line, as `raw sentence####word=TAG word=TAG`."""

    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, encoding):
            if not line.strip():
                continue
            items = [item.rpartition("=") for item in split_words(line.partition("####")[2])]
            if not items or not all(word and tag for word, _, tag in items):
                raise DataError(f"{path}:{number}: expected `sentence####word=TAG word=TAG ...`, found {line[:80]!r}.")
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


def read_parallel(path: Path, encoding: str | None) -> Table:
    """Words in one file, tags in a second and perhaps a sentence label in a third, a sentence a line."""
    files = parallel_files(path)
    if not files:
        pairs = ", ".join(f"*{words} with *{tags}" for words, tags in PARALLEL_NAMES)
        raise DataError(f"{path} is not one of a pair of parallel files. Name the words file: {pairs}.")

    def rows() -> Iterator[Row]:
        streams = [read_lines(file, encoding) for file in files.values()]
        for number, lines in enumerate(zip_longest(*streams, fillvalue=(0, "")), 1):
            texts = dict(zip(files, (text.strip(" \t") for _, text in lines), strict=True))
            empty = [str(files[name]) for name, text in texts.items() if not text]
            if len(empty) == len(files):
                continue
            if empty:
                raise DataError(f"{empty[0]}:{number} is empty or missing, but its parallel file has that line.")
            values = {name: text if name == "label" else split_words(text) for name, text in texts.items()}
            yield Row(values | {"text": texts["tokens"]}, str(files["tokens"]), number)

    return Table(str(files["tokens"]), [*files, "text"], rows())
