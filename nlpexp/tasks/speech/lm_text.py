"""From a user's files of text to an n-gram model."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Literal

from nlpexp.data.language import TEXTS_READ, is_unspaced
from nlpexp.data.sources import open_files
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError
from nlpexp.io.outputs import JSON, JSON_LINES, TABLES
from nlpexp.tasks.speech.language_model import Units, estimate
from nlpexp.tasks.speech.ngrams import NgramModel
from nlpexp.tasks.speech.records import FIELDS
from nlpexp.tasks.speech.vocabulary import is_turkic, normalise_plainly

MANIFESTS = (*JSON, *JSON_LINES, *TABLES, ".xlsx", ".parquet")


def estimate_from_files(
    files: Sequence[Path],
    normalise: Callable[[str], str] | None,
    *,
    units: Units | Literal["auto"],
    order: int | None,
    encoding: str | None,
) -> NgramModel:
    """Without `normalise`, the text is treated as transcripts are for a new vocabulary."""
    texts = (text for file in files for text in _texts(file, encoding))
    first = list(islice(texts, TEXTS_READ))
    normalise = normalise or partial(normalise_plainly, orthography="turkic" if is_turkic(first) else "standard")
    if units == "auto":
        units = "characters" if is_unspaced(map(normalise, first)) else "words"
    return estimate(map(normalise, chain(first, texts)), units, order)


def _texts(file: Path, encoding: str | None) -> Iterator[str]:
    if not any(suffix.lower() in MANIFESTS for suffix in file.suffixes[-2:]):  # the last may be a packing's
        yield from (line for _, line in read_lines(file, encoding))
        return
    [names] = ((field.name, *field.aliases) for field in FIELDS if field.name == "text")
    for table in open_files([str(file)], FIELDS, key="input", encoding=encoding):
        column = next((name for name in table.columns if name.lower() in names), None)
        if column is None:
            raise DataError(f"{file} has no column named text or sentence. Add one, or give a .txt file.")
        for row in table.rows:
            row.require_sound()
            yield str(row.values.get(column) or "")
