"""A Kaldi data folder: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`."""

import os
from collections.abc import Iterator
from pathlib import Path

from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

FILES = ("wav.scp", "segments", "text", "utt2spk")


def _folder(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def fits(file: Glimpse) -> bool:
    return (file.path.is_dir() or file.path.name in FILES) and (_folder(file.path) / "wav.scp").is_file()


def _entries(path: Path, encoding: str | None) -> dict[str, tuple[int, str]]:
    """For each id, its line and the rest of that."""
    entries: dict[str, tuple[int, str]] = {}
    if not path.is_file():
        return entries
    for number, line in read_lines(path, encoding):
        if line.strip():
            id, *rest = line.split(maxsplit=1)
            if id in entries:
                raise DataError(f"{path}:{number}: the id {id:.60} is in line {entries[id][0]} too. Keep one.")
            entries[id] = number, "".join(rest).strip()
    return entries


def _located(name: str, folder: Path) -> str:
    """Kaldi's paths start where the recipe runs, which is usually two folders up."""
    homes = (folder, *folder.resolve().parents[:2], Path.cwd())
    return next((str((home / name).absolute()) for home in homes if os.path.isfile(home / name)), name)  # noqa: PTH113 (pathlib raises on a long name)


def read(path: Path, reading: Reading) -> Table:
    folder = _folder(path)
    note_read(folder / name for name in FILES)
    if not (folder / "wav.scp").is_file():
        raise DataError(f"{folder} has no wav.scp. Name a Kaldi data folder.")
    sounds, segments, texts, speakers = (_entries(folder / name, reading.encoding) for name in FILES)
    for number, entry in sounds.values():
        if entry.endswith("|") or entry.startswith("|"):
            raise DataError(
                f"{folder / 'wav.scp'}:{number}: {entry[:60]!r} is a command, and nlpexp runs none. "
                "Write the audio to a file, and put its path there."
            )
    source = str(folder / ("segments" if segments else "wav.scp"))

    def rows() -> Iterator[Row]:
        for id, (number, entry) in (segments or sounds).items():
            recording, *times = entry.split() or [""] if segments else [id]
            if recording not in sounds or len(times) != (2 if segments else 0):
                yield Row.bad(
                    source, number, f"expected an id, a recording of wav.scp, a start and an end: {entry[:60]!r}."
                )
                continue
            values = {name: by_id[id][1] for name, by_id in (("text", texts), ("speaker", speakers)) if id in by_id}
            values |= {"offset": times[0]} | ({} if times[1] == "-1" else {"end": times[1]}) if times else {}
            yield Row({"id": id, "audio": _located(sounds[recording][1], folder)} | values, source, number)
        for id in (id for id in texts if id not in (segments or sounds)):
            yield Row.bad(
                str(folder / "text"), texts[id][0], f"{id:.60} is not in {Path(source).name}. Add or drop it."
            )

    return Table(str(folder), ["id", "audio", "text", "speaker", *(["offset", "end"] if segments else [])], rows())


FORMAT = FileFormat("kaldi", read, fits, ("path",))
