"""Formats with a tagged sentence on each line: inline tags, and parallel files."""

from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from nlpexp.data.formats.sentences import split_words
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

PARALLEL_NAMES = (("seq.in", "seq.out"), (".words.txt", ".tags.txt"), (".words", ".tags"), (".in", ".out"))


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
