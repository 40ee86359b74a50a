"""Audio files and arrays, as mono samples at any rate. libsndfile decodes those that it knows, and PyAV the others."""

import hashlib
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.rows import Row
from nlpexp.errors import DataError
from nlpexp.io.reads import note_read

SUFFIXES: tuple[str, ...] = (
    ".wav",
    ".flac",
    ".ogg",
    ".mp3",
    ".opus",
    ".oga",
    ".m4a",
    ".webm",
    ".aac",
    ".aiff",
    ".aif",
    ".caf",
)
SUFFIXES += (".sph", ".wma", ".amr", ".3gp", ".mp4", ".mov", ".mka", ".mkv")
# Not FFmpeg's playlists, which would have it open other files and URLs.
CONTAINERS = "mov,matroska,ogg,aac,asf,amr,caf"
LEAD = 0.5  # seconds that a decoder needs to settle after a seek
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
            whole = _digest(self.source.absolute(), *_state(self.source))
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
        with _decoding(path, row.place()):
            rate, samples = file_extent(path.absolute(), *_state(path))
        if samples > MAX_HOURS * 3600 * rate:
            raise DataError(f"{row.place()}: {path} is longer than the limit of {MAX_HOURS} hours. Cut it into parts.")
        return cls(path, rate, samples, row.place())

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
        with _decoding(self.source, self.place):
            yield from file_blocks(self.source, self.start or 0, math.inf if self.start is None else self.samples)


def file_blocks(path: Path, start: int, left: float) -> Iterator[np.ndarray]:
    """[samples, channels] from the sample `start`, and at most `left` in all."""
    if (file := _sound_file(path)) is None:
        for _, block in _container_blocks(path, start):
            yield block[: int(min(len(block), left))]
            if (left := left - len(block)) <= 0:
                break
        return
    with file:
        if start:
            file.seek(start)
        while left and len(block := file.read(int(min(BLOCK, left)), dtype="float32", always_2d=True)):
            left -= len(block)
            yield block


def _state(path: Path) -> tuple[int, int, int]:
    return (state := path.stat()).st_ino, state.st_ctime_ns, state.st_size


@lru_cache(1024)
def _digest(path: Path, *state: int) -> str:
    """Kept, since a long recording has many parts."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


@lru_cache(1024)
def file_extent(path: Path, *state: int) -> tuple[int, int]:
    """The rate and the number of samples. A container's are counted, since a browser's recording states none."""
    if (file := _sound_file(path)) is not None:
        with file:
            return file.samplerate, file.frames
    rate = samples = 0
    for rate, block in _container_blocks(path, 0):
        if (samples := samples + len(block)) > MAX_HOURS * 3600 * rate:
            break
    return rate, samples


def _sound_file(path: Path) -> Any:
    """None if libsndfile does not know its kind."""
    import soundfile

    class Sequential(soundfile.SoundFile):
        def seekable(self) -> bool:
            return False  # soundfile would seek after each read, and that upsets the MP3 decoder

    try:
        return Sequential(path)
    except soundfile.SoundFileError:
        return None


def _container_blocks(path: Path, start: int) -> Iterator[tuple[int, np.ndarray]]:
    """The rate, and [samples, channels] of the first audio track, from the sample `start`."""
    import av

    with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": CONTAINERS}) as container:
        track = container.streams.audio[0]
        frames = container.decode(track)
        first = next(frames)
        rate, origin = first.sample_rate, first.time
        if origin is not None and track.time_base and start > 4 * LEAD * rate:
            container.seek(int((origin + start / rate - LEAD) / track.time_base), stream=track)
            frames = container.decode(track)
            first = next(frames)
            start -= round(((first.time or origin) - origin) * rate)
        floats = av.AudioResampler("fltp", frame_size=BLOCK // 16)
        for frame in chain([first], frames, [None]):
            for block in (converted.to_ndarray().T for converted in floats.resample(frame)):
                if start < len(block):
                    yield rate, block[max(0, start) :]
                start -= len(block)


@contextmanager
def _decoding(path: Path, place: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library and each codec raises its own
        raise DataError(
            f"{place}: {path} is damaged, or is not audio such as WAV, FLAC, OGG, MP3, M4A or WebM. "
            "Convert it, or remove its row."
        ) from error


def _find(name: str, row: Row) -> Path:
    home = Path(row.source).parent if Path(row.source).is_file() else Path()
    name = name.replace("\\", "/")  # a manifest written on Windows
    for folder in FOLDERS:
        for suffix in ("", *SUFFIXES):
            if os.path.isfile(path := home / folder / f"{os.path.expanduser(name)}{suffix}"):  # noqa: PTH111, PTH113 (pathlib raises on a name that is too long)
                return path
    raise DataError(f"{row.place()}: there is no audio file {home / name}. Paths start from the manifest's folder.")
