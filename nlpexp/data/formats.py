"""Picks the reader for a file, by its content."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from nlpexp.data import audio, delimited, excel, objects, sentences
from nlpexp.data.grids import TITLE_ROWS
from nlpexp.data.rows import ID, Field, Formats, Glimpse, Reading, Table, plain_name
from nlpexp.data.text import first_lines, opening_bytes
from nlpexp.errors import ConfigError, DataError, suggest

Format = str
"""`auto`, one of `READERS`, or one of a task's own."""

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
}


def open_table(
    path: Path, fields: Sequence[Field], *, format: Format, encoding: str | None, names: Iterable[str], may_be_raw: bool
) -> Table:
    """`names` are columns that the user named. `may_be_raw` admits plain text, which only prediction can use."""
    usual = [name for field in (*fields, ID) for name in (field.name, *field.aliases, *field.fallbacks)]
    reading = Reading(encoding, set(map(plain_name, (*usual, *names))) - {""})
    own = [field.formats for field in fields if field.formats]
    readers = READERS | {name: reader for formats in own for name, reader in formats.readers.items()}
    if format == "auto":
        format = detect(path, reading, own, may_be_raw or [field.name for field in fields] == ["text"])
    elif format not in readers:
        raise ConfigError(f"There is no format={format} for this task. {suggest(format, ['auto', *readers])}")
    table = readers[format](path, reading)
    for formats in own:
        table = formats.refine(format, table, fields)
    return table


def detect(path: Path, reading: Reading, own: Sequence[Formats], may_be_raw: bool) -> str:
    """`own` are the task's formats."""
    if found := next(filter(None, (formats.by_path(path) for formats in own)), None):
        return found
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
    named = [len(set(map(plain_name, line)) & set(reading.names)) for line in cells]
    has_header = max(named) > 1 or (named[0] > 0 and max(len(cell.split()) for cell in cells[0]) < 4)
    glimpse = Glimpse(sample, filled, suffixes, max(named), has_header, may_be_raw)
    if found := next(filter(None, (formats.by_content(glimpse) for formats in own)), None):
        return found
    is_table = has_header or {".csv", ".tsv"} & suffixes or all("\t" in line.strip() for line in filled[:-1] or filled)
    return "text" if may_be_raw and not is_table else "delimited"
