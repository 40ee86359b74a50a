"""`word/TAG`, a sentence a line, as in the Brown corpus and People's Daily. `word_TAG` and `word|TAG` too."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.layers import SPAN_TAG
from nlpexp.data.formats.sentences import split_words
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import first_lines, read_lines

_TAG = re.compile(r"[^\d\s]\S{0,39}")
# People's Daily brackets the words of a long name, and tags the whole after the last: [中央/n 电台/n]nt
_GROUP = re.compile(r"\[([^\s/]+/\w+(?: +[^\s/]+/\w+)*)\]/?[a-z]+")


def _joint(lines: Sequence[str]) -> str | None:
    items = [item for line in lines for item in split_words(_GROUP.sub(r"\1", line))]
    for joint in "/|_":
        tags = [tag for word, _, tag in (item.rpartition(joint) for item in items) if word and _TAG.fullmatch(tag)]
        look_like_tags = len(set(tags)) < len(tags) or all(map(SPAN_TAG.fullmatch, tags))
        if tags and len(tags) >= 0.9 * len(items) and look_like_tags:
            return joint
    return None


def fits(file: Glimpse) -> bool:
    return _joint(file.filled) is not None


def read(path: Path, reading: Reading) -> Table:
    sample = first_lines(path, reading.encoding)
    joint, by_word = _joint(sample) or "/", all(len(split_words(line)) < 2 for line in sample)
    table = Table(str(path), ["tokens", "tags"], ())

    def sentence(number: int, line: str) -> Row:
        line, groups = _GROUP.subn(r"\1", line)
        if groups:
            table.findings.add("groups", f"{path}:{number}", "Tags of bracketed groups are not read", groups)
        items = [item.rpartition(joint) for item in split_words(line)]
        for item in (item for item in items if not (item[0] and item[2])):
            return Row.bad(str(path), number, f"expected word{joint}TAG, found {''.join(item)[:60]!r}.")
        # spaCy's IOB files may have a part of speech between the two.
        words = [word.partition("|")[0] or word if joint == "|" else word for word, _, _ in items]
        return Row({"tokens": words, "tags": [tag for _, _, tag in items]}, str(path), number)

    def rows() -> Iterator[Row]:
        for is_filled, group in groupby(read_lines(path, reading.encoding), lambda line: bool(line[1].strip())):
            if is_filled and by_word:
                numbers, lines = zip(*group, strict=True)
                yield sentence(numbers[0], " ".join(lines))
            elif is_filled:
                yield from (sentence(number, line) for number, line in group)

    table.rows = rows()
    return table


FORMAT = FileFormat("slashes", read, fits)
