"""Audio files and arrays, as mono samples at any rate, and the two inputs that only speech has."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.rows import Reading, Row, Table
from nlpexp.data.text import read_lines
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

SUFFIXES = (".wav", ".flac", ".ogg", ".mp3", ".opus")
# Beside the manifest, then where Common Voice and LJSpeech keep their clips.
FOLDERS = ("", "clips", "wavs")
BLOCK = 2**18
MAX_HOURS = 12


@dataclass
class Sound:
    source: Path | np.ndarray
    """A file, or [samples, channels]."""
    rate: int
    samples: int
    place: str
    start: int | None = None
    """The first sample, if it is only a part of its source."""

    def __repr__(self) -> str:
        """Its content, by which the cache and a resumed run know it."""
        if isinstance(self.source, np.ndarray):
            whole = f"{self.rate}:{hashlib.sha256(self.source.tobytes()).hexdigest()}"
        else:
            state = self.source.stat()
            whole = _digest(self.source.absolute(), state.st_ino, state.st_ctime_ns, state.st_size)
        return whole if self.start is None else f"{whole}:{self.start}+{self.samples}"

    @property
    def offset(self) -> float:
        return (self.start or 0) / self.rate

    def part(self, offset: float, seconds: float | None) -> "Sound":
        start = min(self.samples, round(offset * self.rate))
        samples = self.samples - start if seconds is None else min(self.samples - start, round(seconds * self.rate))
        return self if samples == self.samples else replace(self, start=start, samples=samples)

    @property
    def seconds(self) -> float:
        return self.samples / self.rate

    @classmethod
    def of(cls, value: Any, row: Row) -> "Sound":
        """From a path, relative to the row's file, or from `{"array": ..., "sampling_rate": ...}`."""
        if isinstance(value, dict) and "array" in value:
            return cls._of_array(value, row.place())
        if not row.may_name_files:
            raise DataError(f"{row.place()}: send the audio itself, since paths are not read here.")
        if not isinstance(value, str | os.PathLike) or not str(value).strip():
            raise DataError(f"{row.place()}: the audio is {value!r:.60}, not a path. Check dataset.columns.audio.")
        path = _find(str(value).strip(), row)
        note_read([path])
        with _opened(path, row.place()) as file:
            if file.frames > MAX_HOURS * 3600 * file.samplerate:
                raise DataError(
                    f"{row.place()}: {path} is longer than the limit of {MAX_HOURS} hours. Cut it into parts."
                )
            return cls(path, file.samplerate, file.frames, row.place())

    @classmethod
    def _of_array(cls, value: dict[str, Any], place: str) -> "Sound":
        array, rate = np.asarray(value["array"]), value.get("sampling_rate")
        if array.dtype.kind != "f" or array.ndim not in (1, 2) or not isinstance(rate, int) or rate < 1:
            raise DataError(f"{place}: audio needs an array of floats, [samples, channels], and its sampling_rate.")
        return cls((array[:, None] if array.ndim == 1 else array).astype(np.float32), rate, len(array), place)

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        """Mono at `rate`, a few seconds at a time."""
        import soxr

        resampler = None if rate == self.rate else soxr.ResampleStream(self.rate, rate, 1)
        for block in self._raw_blocks():
            if not np.isfinite(block).all():
                raise DataError(f"{self.place}: the audio holds samples that are not numbers. Replace the clip.")
            yield resampler.resample_chunk(block.mean(1)) if resampler else block.mean(1)
        if resampler:
            yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    def _raw_blocks(self) -> Iterator[np.ndarray]:
        if isinstance(self.source, np.ndarray):
            yield self.source[self.start or 0 :][: self.samples]
            return
        with _opened(self.source, self.place) as file:
            left = math.inf if self.start is None else self.samples
            if self.start:
                file.seek(self.start)
            while left and len(block := file.read(int(min(BLOCK, left)), dtype="float32", always_2d=True)):
                left -= len(block)
                yield block


@lru_cache(1024)
def _digest(path: Path, *state: int) -> str:
    """Kept, since a long recording has many parts."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def _opened(path: Path, place: str) -> Iterator[Any]:
    import soundfile

    class Sequential(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # soundfile would seek after each read, and that upsets the MP3 decoder

    try:
        with Sequential(path) as file:
            yield file
    except (soundfile.SoundFileError, OSError, TypeError) as error:
        raise DataError(
            f"{place}: {path} is damaged, or is not WAV, FLAC, OGG or MP3 audio. Convert it, or remove its row."
        ) from error


def _find(name: str, row: Row) -> Path:
    home = Path(row.source).parent if Path(row.source).is_file() else Path()
    name = name.replace("\\", "/")  # a manifest written on Windows
    for folder in FOLDERS:
        for suffix in ("", *SUFFIXES):
            if os.path.isfile(path := home / folder / f"{os.path.expanduser(name)}{suffix}"):  # noqa: PTH111, PTH113 (pathlib raises on a name that is too long)
                return path
    raise DataError(f"{row.place()}: there is no audio file {home / name}. Paths start from the manifest's folder.")


def read_audio_files(path: Path, reading: Reading) -> Table:
    """One audio file, or all those under a folder in the order of their names."""
    if not path.is_dir():
        return Table(str(path), ["audio"], [Row({"audio": path.name}, str(path), 1)])
    files = sorted(file for file in path.rglob("[!.]*") if file.suffix.lower() in SUFFIXES)
    if not files:
        raise DataError(f"{path} holds no {', '.join(SUFFIXES)} file. Name a folder of audio, or a manifest.")
    return Table(str(path), ["audio"], [Row({"audio": str(file)}, str(path), n) for n, file in enumerate(files, 1)])


def read_ljspeech(path: Path, reading: Reading) -> Table:
    """`name|text` or `name|text|text with its numbers spelt out`, with no header and no quoting."""

    def rows() -> Iterator[Row]:
        for number, line in read_lines(path, reading.encoding):
            name, *texts = line.split("|")
            if line.strip() and len(texts) not in (1, 2):
                yield Row.bad(str(path), number, f"expected `name|text|normalised text`, found {line[:80]!r}.")
            elif texts:
                values = {"id": name, "raw": texts[0], "text": texts[-1] or texts[0], "audio": name}
                yield Row(values, str(path), number)

    return Table(str(path), ["id", "raw", "text", "audio"], rows())
