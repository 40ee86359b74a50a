"""Bytes to numbered lines."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from nlpexp.errors import DataError

Lines = Iterator[tuple[int, str]]

MAX_LINE = 2**24  # characters
SAMPLE_CHARACTERS = 2**20
SAMPLE_LINES = 2000

# Undecodable bytes come through as lone surrogates, so that their line can be named.
_UNDECODED = re.compile("[\udc80-\udcff]|\0.\0|^.?\0")


def opening_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(8)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error}.") from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """UTF-8, what a byte-order mark says, or the named encoding; gzipped or not. Line ends are left as they are."""
    opener: Any = gzip.open if opening_bytes(path).startswith(b"\x1f\x8b") else open
    try:
        with opener(path, "rb") as stream:
            start = stream.read(3)
        marked = "utf-16" if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else None
        chosen = marked or ("utf-8" if start == codecs.BOM_UTF8 else encoding or "utf-8")
        with opener(path, "rt", encoding=chosen, errors="surrogateescape", newline="") as stream:
            yield stream
    except UnicodeError as error:
        raise _wrong_encoding(str(path), encoding) from error
    except LookupError as error:
        raise DataError(f"dataset.encoding={encoding} is not a known encoding. Try gb18030 or cp1252.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be read: {error}.") from error


def read_lines(path: Path, encoding: str | None, *, keep_ends: bool = False, limit: int = MAX_LINE) -> Lines:
    """Yield (line number, text). Only CR and LF end a line: U+2028 and its kin occur inside sentences."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(limit + 1), ""), 1):
            if len(line) > limit:
                raise DataError(f"{path}:{number} is longer than the limit of {limit:,} characters. Split the line.")
            if not (line.isascii() and "\0" not in line) and _UNDECODED.search(line):
                raise _wrong_encoding(f"{path}:{number}", encoding)
            text = line.removeprefix("\ufeff").removesuffix("\x1a")  # files that were joined, and DOS's end of file
            yield number, text if keep_ends else text.rstrip("\r\n")


def first_lines(path: Path, encoding: str | None) -> list[str]:
    """For recognising a format. The last may be cut short."""
    with open_text(path, encoding) as stream:
        text = stream.read(SAMPLE_CHARACTERS)
    lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"), maxsplit=SAMPLE_LINES)[:SAMPLE_LINES]
    for number, line in enumerate(lines, 1):
        if _UNDECODED.search(line):
            raise _wrong_encoding(f"{path}:{number}", encoding)
    return lines


def _wrong_encoding(place: str, encoding: str | None) -> DataError:
    return DataError(
        f"{place} is not {encoding or 'UTF-8'} text. Set dataset.encoding to the file's encoding "
        "(gb18030, cp1252, utf-16-le, ...); for predict and evaluate the key is encoding."
    )
