"""Bytes to numbered lines."""

import codecs
import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nlpexp.errors import DataError

Lines = Iterator[tuple[int, str]]


def open_text(path: Path, encoding: str | None, errors: str = "strict") -> IO[str]:
    """Open UTF-8, UTF-16 with a byte-order mark, or the named encoding. Line ends are left as they are."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rb") as stream:
        start = stream.read(3)
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif start == codecs.BOM_UTF8 or encoding is None:
        encoding = "utf-8"
    return opener(path, "rt", encoding=encoding, errors=errors, newline="")


def read_lines(path: Path, encoding: str | None, *, keep_ends: bool = False) -> Lines:
    """Yield (line number, text). Only CR and LF end a line: U+2028 and its kin occur inside sentences."""
    try:
        # Undecodable bytes come through as lone surrogates, so that their line can be named.
        with open_text(path, encoding, errors="surrogateescape") as stream:
            for number, line in enumerate(stream, 1):
                if "\0" in line[:2] or not _decoded(line):
                    raise _wrong_encoding(f"{path}:{number}", encoding)
                text = line.removeprefix("\ufeff")
                yield number, text if keep_ends else text.rstrip("\r\n")
    except UnicodeError as error:
        raise _wrong_encoding(str(path), encoding) from error
    except LookupError as error:
        raise DataError(f"dataset.encoding={encoding} is not a known encoding. Try gb18030 or cp1252.") from error
    except (OSError, EOFError) as error:
        raise DataError(f"{path} cannot be read: {error}.") from error


def _decoded(line: str) -> bool:
    try:
        line.encode()
    except UnicodeEncodeError:
        return False
    return True


def _wrong_encoding(place: str, encoding: str | None) -> DataError:
    return DataError(
        f"{place} is not {encoding or 'UTF-8'} text. Set dataset.encoding to the file's encoding "
        "(gb18030, cp1252, utf-16-le, ...); for predict and evaluate the key is encoding."
    )
