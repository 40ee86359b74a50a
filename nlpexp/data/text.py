"""Bytes to numbered lines. xopen unpacks, and webencodings lets a byte-order mark win over the named encoding."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import webencodings
from xopen import xopen

from nlpexp.errors import DataError

Lines = Iterator[tuple[int, str]]

MAX_LINE = 2**24  # characters
MAX_BLANK_LINES = 2**20  # as many as a spreadsheet has rows
SAMPLE_CHARACTERS = 2**20
SAMPLE_LINES = 2000

SURROGATE = re.compile("[\ud800-\udfff]")
HALF_A_CHARACTER = r"half of a character is left, as an escape from \ud800 to \udfff. Remove it."

_LINE_END = re.compile(r"\r\n?|\n")
# UTF-16 without its mark is valid UTF-8, with a NUL beside each letter.
_WIDE = re.compile("\0.\0|^.?\0")


def opening_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(8)
    except OSError as error:
        raise DataError(f"{path} cannot be read: {error}.") from error


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[IO[str]]:
    """Line ends are left as they are."""
    named = webencodings.Encoding(encoding, codecs.lookup(encoding or "utf-8"))
    # By its descriptor the file has no name, so its content alone says whether it is packed.
    with path.open("rb") as file, open(file.fileno(), "rb", closefd=False) as nameless:
        stream: Any = xopen(nameless, "rb", threads=0)
        chosen = webencodings.decode(stream.peek(3)[:3], named, "ignore")[1]
        with io.TextIOWrapper(stream, chosen.codec_info.name, newline="") as text:
            yield text


def _pieces(path: Path, encoding: str | None, size: int) -> Lines:
    """Lines with their ends, each cut after `size` characters."""
    number = 0
    try:
        with open_text(path, encoding) as stream:
            while line := stream.readline(size):
                number += 1
                if "\0" in line and _WIDE.search(line):
                    raise _wrong_encoding(f"{path}:{number}", encoding)
                yield number, line
    except UnicodeDecodeError as error:
        ahead = len(_LINE_END.findall(error.object[: error.start].decode(error.encoding, "ignore")))
        raise _wrong_encoding(f"{path}:{number + 1 + ahead}", encoding) from error
    except UnicodeError as error:
        raise _wrong_encoding(str(path), encoding) from error
    except LookupError as error:
        raise DataError(f"dataset.encoding={encoding} is not a known encoding. Try gb18030 or cp1252.") from error
    except DataError:
        raise
    except Exception as error:  # each kind of packing raises its own
        raise DataError(f"{path} cannot be read: {error}.") from error


def read_lines(path: Path, encoding: str | None, *, keep_ends: bool = False, limit: int = MAX_LINE) -> Lines:
    """Yield (line number, text). Only CR and LF end a line: U+2028 and its kin occur inside sentences."""
    blank = 0
    for number, line in _pieces(path, encoding, limit + 1):
        if not line.lstrip(" \t\r\n,;") and (blank := blank + 1) > max(MAX_BLANK_LINES, 0.9 * number):
            raise DataError(f"{path}:{number}: over {MAX_BLANK_LINES:,} lines are blank, and few are not. Remove them.")
        if len(line) > limit:
            raise DataError(f"{path}:{number} is longer than the limit of {limit:,} characters. Split the line.")
        text = line.removeprefix("\ufeff").removesuffix("\x1a")  # files that were joined, and DOS's end of file
        yield number, text if keep_ends else text.rstrip("\r\n")


def read_whole(path: Path, encoding: str | None) -> str:
    """A document, with its own line ends."""
    parts, size = [], 0
    for _, line in read_lines(path, encoding, keep_ends=True):
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE:
            raise DataError(f"{path} is longer than the limit of {MAX_LINE:,} characters for one text. Split it.")
    return "".join(parts)


def first_lines(path: Path, encoding: str | None) -> list[str]:
    """For recognising a format. The last may be cut short."""
    parts, room = [], SAMPLE_CHARACTERS
    for number, line in _pieces(path, encoding, SAMPLE_CHARACTERS):
        parts.append(line[:room])
        if (room := room - len(line)) <= 0 or number == SAMPLE_LINES:
            break
    return _LINE_END.split("".join(parts).removeprefix("\ufeff"))[:SAMPLE_LINES]


def _wrong_encoding(place: str, encoding: str | None) -> DataError:
    return DataError(
        f"{place} is not {encoding or 'UTF-8'} text. Set dataset.encoding to the file's encoding "
        "(gb18030, cp1252, utf-16-le, ...); for predict and evaluate the key is encoding."
    )
