"""Recognises the files that tagged sentences come in."""

import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nlpexp.data.formats import columns, conllu, objects, sentence_lines, sentences
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.corpora import dygie, markup, pubtator, word_lists
from nlpexp.data.formats.detection import DELIMITED, EXCEL, unknown_format
from nlpexp.data.formats.layers import SPAN_TAG
from nlpexp.data.formats.tools import argilla, brat, label_studio, prodigy, rasa, slashes, spacy, webanno
from nlpexp.data.rows import Reading, Table


def _words(file: Glimpse) -> list[str]:
    return [line for line in file.filled if not line.startswith(("#", "-DOCSTART-"))] or file.filled


def _is_conllu(file: Glimpse) -> bool:
    return ".conllu" in file.suffixes or bool(re.match(r"1(-\d+)?(\t[^\t]+){9}\s*$", _words(file)[0]))


def _is_table(file: Glimpse) -> bool:
    words = _words(file)
    spaced_cells = sum(all(" " in cell.strip() for cell in line.split("\t")) and "\t" in line for line in words)
    comments = (line for line in file.filled[1:] if line.startswith(columns.COMMENTS) and "\t" not in line)
    is_commented = "\t" in file.filled[0] and any(comments)  # as column files are, below their header
    return (file.known_names > 1 and not is_commented) or ".csv" in file.suffixes or 2 * spaced_cells >= len(words)


def _is_columns(file: Glimpse) -> bool:
    """A file with a few broken lines counts, so that they are named."""
    if (looks_so := _looks_like_columns(file.lines, _words(file))) or file.may_be_raw:
        return looks_so
    width, tabs = columns.column_shape(file.lines)
    rows = [columns.split_cells(line, tabs) for line in _words(file)]
    usual = [cells for cells in rows if len(cells) == width]
    is_tagged = any(all(SPAN_TAG.fullmatch(cells[end]) for cells in usual) for end in (0, -1))
    if file.filled != [""] and (2 * len(usual) < len(rows) or not (width <= 4 or tabs or is_tagged)):
        raise unknown_format(file.path, file.reading.fields, "text in which no word has a tag")
    return True


def _looks_like_columns(sample: list[str], words: list[str]) -> bool:
    """Sentences vary in length and are not grouped by blank lines; the lines of a column file are the opposite."""
    width, tabs = columns.column_shape(sample)
    cells = [columns.split_cells(line, tabs) for line in words if not line.startswith("-DOCSTART-")]
    if sum(len(row) == width for row in cells) < 0.9 * len(cells):
        return False
    if width > 1 and (tabs or any(all(SPAN_TAG.fullmatch(row[end]) for row in cells) for end in (0, -1))):
        return True
    blocks = re.split(r"\n\s*\n", "\n".join(sample).strip())
    grouped = len(blocks) > 1 and len(words) >= 2 * len(blocks)
    if width == 1:  # a line of Chinese text has no spaces either, but is longer than a Chinese word
        return (grouped or len(words) > 1) and all(row[0].isascii() or len(row[0]) <= 4 for row in cells[:20])
    return grouped or all(row[-1].isupper() or row[-1] == row[0] for row in cells)


def _as_sentences(read: Callable[[Path, Reading], Table]) -> Callable[[Path, Reading], Table]:
    return lambda path, reading: sentences.grouped_words(read(path, reading), reading)


FORMATS = (
    brat.FORMAT,
    label_studio.FORMAT,
    prodigy.FORMAT,
    *argilla.FORMATS,
    spacy.FORMAT,
    dygie.FORMAT,
    word_lists.FORMAT,
    webanno.FORMAT,
    pubtator.FORMAT,
    rasa.FORMAT,
    FileFormat("conllu", conllu.read_conllu, _is_conllu),
    FileFormat("inline", sentence_lines.read_inline, lambda file: re.search(r"####[^ ]+=[^ ]", file.filled[0])),
    markup.FORMAT,
    replace(DELIMITED, read=_as_sentences(DELIMITED.read), fits=_is_table),
    replace(EXCEL, read=_as_sentences(EXCEL.read)),
    slashes.FORMAT,
    FileFormat("columns", columns.read_columns, _is_columns),
    FileFormat("text", objects.read_text, lambda file: file.may_be_raw),
)
