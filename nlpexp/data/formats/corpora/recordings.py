"""Recordings with their transcripts: beside each in a file of its name, or in lists, as LibriSpeech has them."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from nlpexp.data.audio import SUFFIXES
from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import first_lines, read_lines, read_whole
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

ENDINGS = (".normalized.txt", ".txt", ".TXT", ".lab", ".original.txt")  # of a recording's own transcript, best first
LIST = ".trans.txt"
_SAMPLES = re.compile(r"\A0 \d{4,} ")  # TIMIT puts the first and the last before the words

Listed = dict[str, tuple[Path, int, str]]
"""For the name of a recording, the file, line and text of its transcript."""


def _is_sound(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _beside(sound: Path) -> Iterator[Path]:
    return (sound.with_name(stem + ending) for ending in ENDINGS for stem in (sound.stem, sound.name))


def _sound_of(transcript: Path) -> Path | None:
    stems = (transcript.name.removesuffix(ending) for ending in ENDINGS if transcript.name.endswith(ending))
    sounds = (transcript.parent / (stem + suffix) for stem in stems for suffix in ("", *SUFFIXES))
    return next((sound for sound in sounds if _is_sound(sound) and sound.is_file()), None)


def fits(file: Glimpse) -> bool:
    path = file.path
    if path.is_dir() or _is_sound(path) or path.name.endswith(LIST):
        return True
    # A glob matches transcripts too. A manifest of a recording's parts may also be named after it.
    return bool((sound := _sound_of(path)) and not file.has_header and sound.name not in "".join(file.filled[:2]))


def _entry(line: str) -> tuple[str, str]:
    """The recording's name without its ending, and the text."""
    name, *text = re.split(r"[\s|]+", line.strip(), maxsplit=1)
    return Path(name).stem if _is_sound(Path(name)) else name, "".join(text)


def _is_list(file: Path, names: set[str], encoding: str | None) -> bool:
    with suppress(DataError):  # it is reported as unread
        is_text = file.suffix.lower() == ".txt" and not file.name.startswith("segments")
        return is_text and any(name in names and text for name, text in map(_entry, first_lines(file, encoding)))
    return False


def _listed(lists: Iterable[Path], encoding: str | None) -> Listed:
    listed: Listed = {}
    for file in lists:
        for number, line in read_lines(file, encoding):
            name, text = _entry(line)
            if name and listed.setdefault(name, (file, number, text))[2] != text:
                raise DataError(
                    f"{file}:{number}: {name:.60} has another transcript at {listed[name][0]}:{listed[name][1]}. "
                    "Keep one, or name a manifest."
                )
    return listed


def _own_transcripts(sounds: Sequence[Path], others: Sequence[Path]) -> dict[Path, Path]:
    """Beside each; or else, as in VCTK, in another folder, if no two share the name."""
    by_name, present = defaultdict(list), set(others)
    for file in (*sounds, *others):
        by_name[file.stem if _is_sound(file) else file.name].append(file)
    found = {}
    for sound in sounds:
        elsewhere = (by_name[file.name] for file in _beside(sound) if len(by_name[sound.stem]) == 1)
        near = (file for file in _beside(sound) if file in present)
        if own := next(near, None) or next((files[0] for files in elsewhere if len(files) == 1), None):
            found[sound] = own
    return found


def _values(sound: Path, own: Path | None, listed: Listed, encoding: str | None) -> dict[str, str]:
    if own:
        return {"text": _SAMPLES.sub("", " ".join(read_whole(own, encoding).split()))}
    if sound.stem not in listed:
        return {}
    file, _, text = listed[sound.stem]
    return {"text": text} | ({"speaker": sound.stem.partition("-")[0]} if file.name.endswith(LIST) else {})


def _files(path: Path) -> list[Path]:
    """Those that reading `path` looks at. A link to a folder is among them, and is not followed."""
    if path.is_dir():
        return sorted(file for file in path.rglob("[!.]*") if not file.is_dir() or file.is_symlink())
    if path.name.endswith(LIST):
        return [path, *sorted(filter(_is_sound, path.parent.glob("[!.]*")))]
    chapter = path.with_name(path.stem.rpartition("-")[0] + LIST)
    return [path, *(file for file in (*_beside(path), chapter) if file.is_file())]


def read(path: Path, reading: Reading) -> Table:
    """A recording, a list of transcripts, or all that is under a folder in the order of its names."""
    path, findings = _sound_of(path) or path, Findings()
    files, is_one = _files(path), not (path.is_dir() or path.name.endswith(LIST))
    sounds = [path] if is_one else list(filter(_is_sound, files))
    if not sounds:
        raise DataError(f"{path} has no recording ({', '.join(SUFFIXES)}). Name a folder of audio, or a manifest.")
    others = sorted(set(files) - set(sounds))
    own, names = _own_transcripts(sounds, others), {sound.stem for sound in sounds}
    others = sorted(set(others) - set(own.values()))
    lists = [file for file in others if file.name.endswith(LIST) or _is_list(file, names, reading.encoding)]
    note_read([*own.values(), *lists])
    listed = _listed(lists, reading.encoding)
    if listed and len(names) < len(sounds):
        twice = next(b for a, b in pairwise(sorted(sounds, key=lambda sound: sound.stem)) if a.stem == b.stem)
        raise DataError(f"{twice} shares its name with another recording, so {lists[0]} is unclear. Rename or drop it.")
    if not is_one:
        for file in sorted(set(others) - set(lists)):
            message = "Files are neither a recording nor its transcript, and are not read; name a manifest itself"
            findings.add("stray_files", str(file), message)
        for file, number, _ in (entry for name, entry in listed.items() if name not in names):
            findings.add("stray_files", f"{file}:{number}", "Transcripts have no recording, and are not read")

    def row(number: int, sound: Path) -> Row:
        try:
            values = _values(sound, own.get(sound), listed, reading.encoding)
        except DataError as error:
            return Row.bad(str(path), number, str(error))
        return Row({"audio": str(sound) if path.is_dir() else sound.name} | values, str(path), number)

    rows = (row(number, sound) for number, sound in enumerate(sounds, 1))
    return Table(str(path), ["audio", "text", "speaker"], rows, findings=findings)


FORMAT = FileFormat("audio", read, fits, ("path",))
