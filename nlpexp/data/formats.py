"""Picks the reader for a file."""

import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Literal

from nlpexp.data import audio, sentences, tables
from nlpexp.data.rows import Field, Table

Format = Literal[
    "auto",
    "columns",
    "conllu",
    "inline",
    "parallel",
    "json",
    "delimited",
    "parquet",
    "text",
    "audio",
    "ljspeech",
    "notes",
]

READERS: dict[str, Callable[[Path, str | None], Table]] = {
    "columns": sentences.read_columns,
    "conllu": sentences.read_conllu,
    "inline": sentences.read_inline,
    "parallel": sentences.read_parallel,
    "json": tables.read_json,
    "delimited": tables.read_delimited,
    "parquet": tables.read_parquet,
    "text": tables.read_text,
    "audio": audio.read_audio_files,
    "ljspeech": audio.read_ljspeech,
    "notes": tables.read_note_rows,
}


def detect(
    path: Path, encoding: str | None, fields: Sequence[Field], *, names: Collection[str], may_be_raw: bool
) -> str:
    """The format of a file, by its name and first lines.

    `names` are columns that the user named, beside the fields' own. `may_be_raw` admits plain text, which only
    prediction can use.
    """
    wants_audio = any(field.name == "audio" for field in fields)
    if wants_audio and (path.is_dir() or path.suffix.lower() in audio.SUFFIXES):
        return "audio"
    if sentences.parallel_files(path) or path.is_dir():
        return "parallel"
    if path.suffix == ".parquet":
        return "parquet"
    sample = tables.first_lines(path, encoding)
    filled = [line for line in sample if line.strip()] or [""]
    if {".json", ".jsonl", ".ndjson"} & set(path.suffixes) or re.match(r'\s*(\[\s*)?\{\s*"', filled[0]):
        return "json"
    usual = {name.lower() for field in fields for name in (field.name, *field.aliases)} | {n.lower() for n in names}
    header = {cell.strip(' "').lower() for cell in re.split(f"[{tables.SEPARATORS}]", filled[0])}
    if wants_audio and re.match(r"[^\t,;]+\|", filled[0]) and not header & usual:
        return "ljspeech"
    if any(field.name == "title" for field in fields) and not header & usual and tables.are_note_rows(sample):
        return "notes"
    if wants_audio or ".csv" in path.suffixes:
        return "delimited"
    if not any(field.name == "tokens" for field in fields):
        may_be_raw = may_be_raw or [field.name for field in fields] == ["text"]
        return "text" if may_be_raw and not header & usual and ".tsv" not in path.suffixes else "delimited"

    words = [line for line in filled if not line.startswith("#")] or filled
    if ".conllu" in path.suffixes or re.match(r"1(-\d+)?(\t[^\t]+){9}$", words[0]):
        return "conllu"
    if re.search(r"####\S+=\S", filled[0]):
        return "inline"
    if len(header & usual) > 1:
        return "delimited"
    return "text" if may_be_raw and not _looks_like_columns(sample, words) else "columns"


def _looks_like_columns(sample: list[str], words: list[str]) -> bool:
    """Sentences vary in length and are not grouped by blank lines; the lines of a column file are the opposite."""
    width, tabs = sentences.column_shape(sample)
    cells = [sentences.split_cells(line, tabs) for line in words if not line.startswith("-DOCSTART-")]
    if sum(len(row) == width for row in cells) < 0.9 * len(cells):
        return False
    if width > 1 and (tabs or all(re.fullmatch(r"O|[BIESMLUT][-_].+", row[-1]) for row in cells)):
        return True
    blocks = re.split(r"\n\s*\n", "\n".join(sample).strip())
    grouped = len(blocks) > 1 and len(words) >= 2 * len(blocks)
    if width == 1:  # a line of Chinese text has no spaces either, but is longer than a Chinese word
        return (grouped or len(words) > 1) and all(row[0].isascii() or len(row[0]) <= 4 for row in cells[:20])
    return grouped or all(row[-1].isupper() or row[-1] == row[0] for row in cells)
