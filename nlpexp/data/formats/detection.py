"""Picks the reader for a file, by its content."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from nlpexp.data.formats import columns, conllu, delimited, excel, frames, objects, sentence_lines
from nlpexp.data.formats.base import FileFormat, Glimpse, Stage
from nlpexp.data.formats.corpora import ljspeech, recordings
from nlpexp.data.formats.tools import label_studio
from nlpexp.data.rows import Field, Table
from nlpexp.data.text import opening_bytes
from nlpexp.errors import ConfigError, DataError, suggest

Format = str
"""`auto`, or the name of a `FileFormat`."""


def _starts_with(file: Glimpse, mark: bytes) -> bool:
    return not file.path.is_dir() and opening_bytes(excel.split_sheet(file.path)[0]).startswith(mark)


def _is_raw(file: Glimpse) -> bool:
    has_tabs = all("\t" in line.strip() for line in file.filled[:-1] or file.filled)
    return file.may_be_raw and not (file.has_header or {".csv", ".tsv"} & file.suffixes or has_tabs)


EXCEL = FileFormat("excel", excel.read_excel, lambda file: _starts_with(file, b"PK\x03\x04"), ("path",))
DELIMITED = FileFormat("delimited", delimited.read_delimited, lambda _: True)
COMMON = (
    FileFormat(
        "parallel", sentence_lines.read_parallel, lambda file: sentence_lines.parallel_files(file.path), ("path",)
    ),
    FileFormat("parquet", objects.read_parquet, lambda file: _starts_with(file, b"PAR1"), ("path",)),
    EXCEL,
    label_studio.FORMAT,
    frames.FORMAT,
    FileFormat("json", objects.read_json, lambda _: True, ("json",)),
    FileFormat("text", objects.read_text, _is_raw),
    DELIMITED,
    # Any task reads these by name. Those that they are made for recognise them too.
    FileFormat("columns", columns.read_columns),
    FileFormat("conllu", conllu.read_conllu),
    FileFormat("inline", sentence_lines.read_inline),
    FileFormat("audio", recordings.read),
    FileFormat("ljspeech", ljspeech.read),
    FileFormat("notes", delimited.read_note_rows),
)
PICKLE = "a pickle, which could run code. Write it as JSON Lines or Parquet"
FOREIGN_BYTES = {
    b"\xd0\xcf\x11\xe0": "an old Excel or Word file. Save it as .xlsx or CSV",
    b"%PDF-": "a PDF file. Copy its text into a text file",
    b"SQLite f": "a database. Export its rows",
    b"\x78\x9c": "packed as spaCy's DocBin is. Write each Doc.to_json() on a line",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    **{b"\x80" + protocol: PICKLE for protocol in (b"\x02", b"\x03", b"\x04\x95", b"\x05\x95")},
}
FOREIGN_TEXT = {
    r"<\?xml|<!(?i:doctype)|<(?i:html)": "XML or HTML",
    r"#FORMAT=WebAnno": "WebAnno's TSV, of which tagging reads version 3",
    r"(%.*\n)*(?i:@relation) ": "Weka's ARFF, which classification reads",
    r"(version: .*\n)?nlu:\n": "Rasa's YAML, which classification and tagging read",
    r"\{\\rtf": "rich text. Save it as plain text",
    r'File type = "ooTextFile"': "a Praat file",
}


def formats_for(fields: Sequence[Field]) -> dict[str, FileFormat]:
    """In the order in which they are tried. A task's own replaces the common one of its name."""
    of_task = {format.name: format for field in fields for format in field.formats}
    return of_task | {format.name: format for format in COMMON if format.name not in of_task}


def known_formats(fields: Sequence[Field]) -> str:
    return ", ".join(sorted(name for name, format in formats_for(fields).items() if format.fits))


def unknown_format(path: Path, fields: Sequence[Field], what: str = "") -> DataError:
    return DataError(
        f"{path}: the format is not known{f': it is {what}' if what else ''}. "
        f"Those for this task are {known_formats(fields)}; dataset.format names one."
    )


def open_table(file: Glimpse, format: Format) -> Table:
    if format not in ("auto", *(known := formats_for(file.reading.fields))):
        raise ConfigError(f"There is no format={format} for this task. {suggest(format, ['auto', *known])}")
    # The exports of several tools are JSON too.
    chosen = detect(file) if format == "auto" else (format == "json" and _fitting(file, "json")) or known[format]
    return replace(chosen.read(file.path, file.reading), format=chosen.name)


def _fitting(file: Glimpse, stage: Stage) -> FileFormat | None:
    formats = formats_for(file.reading.fields).values()
    return next((format for format in formats if stage in format.stages and format.fits and format.fits(file)), None)


def detect(file: Glimpse) -> FileFormat:
    path, fields = file.path, file.reading.fields
    if found := _fitting(file, "path"):
        return found
    if path.is_dir():
        raise unknown_format(path, fields, "a folder. To read its files, end the path with /*")
    for what in (what for mark, what in FOREIGN_BYTES.items() if _starts_with(file, mark)):
        raise unknown_format(path, fields, what)
    if found := _fitting(file, "mark"):
        return found
    opening = "\n".join(file.filled[:100])
    for what in (what for mark, what in FOREIGN_TEXT.items() if not file.may_be_raw and re.match(mark, opening)):
        raise unknown_format(path, fields, what)
    if found := _fitting(file, "json" if file.is_json else "lines"):
        return found
    raise unknown_format(path, fields)
