"""Recognises the files that tagged sentences come in."""

import re
from collections.abc import Sequence

from nlpexp.data import sentences
from nlpexp.data.rows import Field, Formats, Glimpse, Table


def _recognise(file: Glimpse) -> str:
    words = [line for line in file.filled if not line.startswith("#")] or file.filled
    if ".conllu" in file.suffixes or re.match(r"1(-\d+)?(\t[^\t]+){9}\s*$", words[0]):
        return "conllu"
    if re.search(r"####[^ ]+=[^ ]", file.filled[0]):
        return "inline"
    spaced_cells = sum(all(" " in cell.strip() for cell in line.split("\t")) and "\t" in line for line in words)
    if file.known_names > 1 or ".csv" in file.suffixes or 2 * spaced_cells >= len(words):
        return "delimited"
    return "text" if file.may_be_raw and not _looks_like_columns(file.lines, words) else "columns"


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


def _as_sentences(format: str, table: Table, fields: Sequence[Field]) -> Table:
    return sentences.grouped_words(table, fields) if format in ("delimited", "excel") else table


FORMATS = Formats(by_content=_recognise, refine=_as_sentences)
