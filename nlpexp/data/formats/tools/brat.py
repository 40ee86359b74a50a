"""brat's standoff files: a document in `NAME.txt`, and its spans in `NAME.ann`."""

import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines, read_whole
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

_SPAN = re.compile(r"T\S+\s+(\S+)\s+(\d+\s+\d+(?:;\d+ \d+)*)(?:\s(.*))?")
_OTHER = re.compile(r"[REAMN#*]\S*\s")  # relations, events, attributes and notes


def fits(file: Glimpse) -> bool:
    path = file.path
    if path.is_dir():
        return any(path.rglob("[!.]*.ann"))
    return path.suffix == ".ann" or (path.suffix == ".txt" and path.with_suffix(".ann").is_file())


def _spans(path: Path, encoding: str | None, findings: Findings) -> Iterator[dict[str, Any]]:
    for number, line in read_lines(path, encoding):
        if match := _SPAN.fullmatch(line):
            parts = [tuple(map(int, part.split())) for part in match[2].split(";")]
            # brat cuts a span at each line end.
            if all(0 <= start - end <= 2 for (_, end), (start, _) in pairwise(parts)):
                yield {"start": parts[0][0], "end": parts[-1][1], "label": match[1], "text": match[3]}
                continue
            findings.add("split_spans", f"{path}:{number}", "Spans have a gap, so each part is a span of its own")
            yield from ({"start": start, "end": end, "label": match[1]} for start, end in parts)
        elif line.strip() and not _OTHER.match(line):
            raise DataError(f"line {number} of {path.name} is not `T1<tab>TYPE start end<tab>text`: {line[:60]!r}.")


def read(path: Path, reading: Reading) -> Table:
    found = [file for ending in ("txt", "ann") for file in path.rglob(f"[!.]*.{ending}")] if path.is_dir() else [path]
    texts, findings = sorted({file.with_suffix(".txt") for file in found}), Findings()
    note_read(file.with_suffix(ending) for file in texts for ending in (".txt", ".ann"))

    for file in sorted(path.rglob("[!.]*")) if path.is_dir() else ():
        if file.is_file() and file.suffix not in (".txt", ".ann", ".conf"):
            findings.add("stray_files", str(file), "Files are neither a .txt nor a .ann, and are not read")

    def row(file: Path) -> Row:
        standoff, name = file.with_suffix(".ann"), file.relative_to(path if path.is_dir() else path.parent)
        if not file.is_file():
            return Row.bad(str(standoff), 1, f"there is no {file.name} beside it, with its text.")
        text = read_whole(file, reading.encoding)
        try:
            spans = list(_spans(standoff, reading.encoding, findings)) if standoff.is_file() else None
        except DataError as error:
            return Row.bad(str(file), 1, str(error))
        if standoff.is_file() and not standoff.stat().st_size:
            message = "An empty .ann says that its text holds no entity; if nobody has opened it, add "
            findings.add("empty_lists", str(standoff), f"{message}task.empty_lists=unlabelled")
        return Row({"id": name.with_suffix("").as_posix(), "text": text, "spans": spans}, str(file), 1)

    return Table(str(path if path.is_dir() else texts[0]), ["id", "text", "spans"], map(row, texts), findings=findings)


FORMAT = FileFormat("brat", read, fits, ("path",))
