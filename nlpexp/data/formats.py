"""Picks the reader for a file, by its content."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal

from nlpexp.data import audio, delimited, excel, objects, sentences
from nlpexp.data.grids import TITLE_ROWS
from nlpexp.data.rows import ID, Field, Reading, Table, plain_name
from nlpexp.data.text import first_lines, opening_bytes
from nlpexp.errors import DataError

Format = Literal[
    "auto",
    "columns",
    "conllu",
    "inline",
    "parallel",
    "json",
    "delimited",
    "excel",
    "parquet",
    "text",
    "audio",
    "ljspeech",
    "notes",
]

READERS: dict[str, Callable[[Path, Reading], Table]] = {
    "columns": sentences.read_columns,
    "conllu": sentences.read_conllu,
    "inline": sentences.read_inline,
    "parallel": sentences.read_parallel,
    "json": objects.read_json,
    "delimited": delimited.read_delimited,
    "excel": excel.read_excel,
    "parquet": objects.read_parquet,
    "text": objects.read_text,
    "audio": audio.read_audio_files,
    "ljspeech": audio.read_ljspeech,
    "notes": delimited.read_note_rows,
}
UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file. Save it as .xlsx or CSV",
    b"%PDF-": "a PDF file. Copy its text into a text file",
    b"\x80\x04\x95": "a pickle, which could run code. Write it as JSON Lines or Parquet",
    b"\x80\x05\x95": "a pickle, which could run code. Write it as JSON Lines or Parquet",
    b"\xfd7zXZ": "packed with xz. Unpack it, or pack it with gzip",
    b"BZh91AY": "packed with bzip2. Unpack it, or pack it with gzip",
    b"\x28\xb5\x2f\xfd": "packed with zstd. Unpack it, or pack it with gzip",
}


def open_table(
    path: Path, fields: Sequence[Field], *, format: Format, encoding: str | None, names: Iterable[str], may_be_raw: bool
) -> Table:
    """`names` are columns that the user named. `may_be_raw` admits plain text, which only prediction can use."""
    usual = [name for field in (*fields, ID) for name in (field.name, *field.aliases, *field.fallbacks)]
    reading, wanted = Reading(encoding, set(map(plain_name, (*usual, *names))) - {""}), [field.name for field in fields]
    kind = detect(path, reading, wanted, may_be_raw or wanted == ["text"]) if format == "auto" else format
    table = READERS[kind](path, reading)
    return sentences.grouped_words(table, fields) if "tokens" in wanted and kind in ("delimited", "excel") else table


def detect(path: Path, reading: Reading, wanted: Sequence[str], may_be_raw: bool) -> str:
    if "audio" in wanted and (path.is_dir() or path.suffix.lower() in audio.SUFFIXES):
        return "audio"
    if sentences.parallel_files(path) or path.is_dir():
        return "parallel"
    start = opening_bytes(excel.split_sheet(path)[0])
    for mark, what in UNREADABLE.items():
        if start.startswith(mark):
            raise DataError(f"{path} is {what}.")
    if start.startswith((b"PAR1", b"PK\x03\x04")):
        return "parquet" if start.startswith(b"PAR1") else "excel"
    sample, suffixes = first_lines(path, reading.encoding), {suffix.lower() for suffix in path.suffixes}
    filled = [line for line in sample if line.strip()] or [""]
    opening, named_json = "\n".join(filled[:3]), {".json", ".jsonl", ".ndjson"} & suffixes
    if re.match(r'\s*(\[\s*)?\{\s*"', opening) or (named_json and re.search(r"(?m)^\s*[\[{]", opening)):
        return "json"
    cells = [re.split(f"[{delimited.SEPARATORS}]", line) for line in filled[:TITLE_ROWS]]
    named = [len(set(map(plain_name, own)) & set(reading.names)) for own in cells]
    has_header = max(named) > 1 or (named[0] > 0 and max(len(cell.split()) for cell in cells[0]) < 4)
    if "audio" in wanted:
        return "ljspeech" if re.match(r"[^\t,;]+\|", filled[0]) and not has_header else "delimited"
    if "title" in wanted and not has_header and delimited.are_note_rows(sample):
        return "notes"
    if "tokens" in wanted:
        return _tagging_format(sample, filled, suffixes, max(named) > 1 or ".csv" in suffixes, may_be_raw)
    is_table = has_header or {".csv", ".tsv"} & suffixes or all("\t" in line.strip() for line in filled[:-1] or filled)
    return "text" if may_be_raw and not is_table else "delimited"


def _tagging_format(sample: list[str], filled: list[str], suffixes: set[str], is_table: bool, may_be_raw: bool) -> str:
    words = [line for line in filled if not line.startswith("#")] or filled
    if ".conllu" in suffixes or re.match(r"1(-\d+)?(\t[^\t]+){9}\s*$", words[0]):
        return "conllu"
    if re.search(r"####[^ ]+=[^ ]", filled[0]):
        return "inline"
    spaced_cells = sum(all(" " in cell.strip() for cell in line.split("\t")) and "\t" in line for line in words)
    if is_table or 2 * spaced_cells >= len(words):
        return "delimited"
    return "text" if may_be_raw and not _looks_like_columns(sample, words) else "columns"


def _looks_like_columns(sample: list[str], words: list[str]) -> bool:
    """Sentences vary in length and are not grouped by blank lines; the lines of a column file are the opposite."""
    width, tabs = sentences.column_shape(sample)
    cells = [sentences.split_cells(line, tabs) for line in words if not line.startswith("-DOCSTART-")]
    if sum(len(row) == width for row in cells) < 0.9 * len(cells):
        return False
    if width > 1 and (tabs or any(all(sentences.SPAN_TAG.fullmatch(row[end]) for row in cells) for end in (0, -1))):
        return True
    blocks = re.split(r"\n\s*\n", "\n".join(sample).strip())
    grouped = len(blocks) > 1 and len(words) >= 2 * len(blocks)
    if width == 1:  # a line of Chinese text has no spaces either, but is longer than a Chinese word
        return (grouped or len(words) > 1) and all(row[0].isascii() or len(row[0]) <= 4 for row in cells[:20])
    return grouped or all(row[-1].isupper() or row[-1] == row[0] for row in cells)
