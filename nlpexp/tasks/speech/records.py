"""Files and rows to utterances: a recording or a part of one, with its transcript."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nlpexp.data.audio import Sound
from nlpexp.data.findings import Findings
from nlpexp.data.formats.corpora import ljspeech, recordings
from nlpexp.data.formats.detection import DELIMITED
from nlpexp.data.formats.tools import kaldi, label_studio
from nlpexp.data.rows import Field, Record, Row
from nlpexp.errors import DataError
from nlpexp.tasks.speech import hotwords

FORMATS = (kaldi.FORMAT, recordings.FORMAT, label_studio.FORMAT, ljspeech.FORMAT, DELIMITED)
FIELDS = (
    Field(
        "audio",
        aliases=("path", "audio_filepath", "audio_path", "file_path", "wav", "wav_filename"),
        fallbacks=("file", "file_name"),
        required=True,
        content="audio",
        formats=FORMATS,
    ),
    Field("text", aliases=("sentence", "transcript", "transcription"), target=True, content="text", answer="text"),
    Field("offset", fallbacks=("start", "start_time", "begin_time")),
    Field("duration"),
    Field("end", fallbacks=("end_time", "stop")),
    Field("speaker", fallbacks=("speaker_id", "client_id", "spk")),
    Field("hotwords"),
)
ROUNDING = 0.1  # seconds
OVERSHOOT = 0.5  # seconds past a recording's end, which Kaldi allows too


@dataclass(slots=True, kw_only=True)
class Utterance(Record):
    sound: Sound
    text: str
    name: str | None = field(repr=False)
    """The audio's path, as the user wrote it."""
    speaker: str = field(default="", repr=False)
    hotwords: Sequence[str] = field(default=(), repr=False)
    aligned: bool = field(default=False, repr=False)
    """Its text is known, and the times are wanted. If it is `segmented` too, so are clips."""
    segmented: bool = field(default=False, repr=False)

    def extent(self) -> dict[str, float]:
        return {"offset": round(self.sound.offset, 6), "duration": round(self.sound.seconds, 6)}

    def as_row(self) -> dict[str, Any]:
        source, rate = self.sound.source, self.sound.rate
        audio = str(source.resolve()) if isinstance(source, Path) else {"array": source.tolist(), "sampling_rate": rate}
        more = {key: value for key, value in (("speaker", self.speaker), ("hotwords", self.hotwords)) if value}
        return {"id": self.id, "audio": audio} | self.extent() | {"text": self.text} | more

    def parts(self, clips: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Rows of a manifest, for clips whose `offset` counts from its own."""
        source = self.sound.source
        shared = {"audio": str(source.resolve()) if isinstance(source, Path) else None}
        if self.speaker:
            shared["speaker"] = self.speaker
        return [
            {"id": f"{self.id}-{number}"} | shared | clip | {"offset": round(self.sound.offset + clip["offset"], 3)}
            for number, clip in enumerate(clips, 1)
        ]


def _seconds(row: Row, name: str) -> float | None:
    """From a number, or from a time such as 01:02.5."""
    if (value := row.values.get(name)) is None or not str(value).strip():
        return None
    if match := re.fullmatch(r"(?:(?:(\d+):)?(\d+):)?(\d*[.,]?\d+(?:e-\d+)?) ?s?", str(value).strip()):
        seconds = 3600 * float(match[1] or 0) + 60 * float(match[2] or 0) + float(match[3].replace(",", "."))
        if math.isfinite(seconds):
            return seconds
    raise DataError(
        f"{row.place()}: the {name} is {value!r:.40}, not a number of seconds. Check dataset.columns.{name}."
    )


def describes_whole(duration: float | None, seconds: float) -> bool:
    """A duration without an offset usually is that of the file, rounded."""
    return not duration or seconds - duration < (ROUNDING if duration % 1 else 1)


def _part(sound: Sound, row: Row, findings: Findings) -> Sound:
    offset, seconds, end = (_seconds(row, name) for name in ("offset", "duration", "end"))
    if end is not None:
        if end <= (offset or 0) or (seconds is not None and abs(end - (offset or 0) - seconds) > ROUNDING):
            raise DataError(f"{row.place()}: the end, {end:g} s, does not follow from the start and duration. Mend it.")
        seconds = end - (offset or 0)
    if offset is None:
        if describes_whole(seconds, sound.seconds):
            return sound
        message = "Recordings are longer than their duration, and are read only up to it"
        findings.add("parts", row.place(), message)
        return sound.part(0, seconds)
    if offset > ROUNDING and seconds is not None and abs(seconds - sound.seconds) < ROUNDING:
        message = "Files are as long as their part, so they are taken as cut already, and read whole"
        findings.add("parts", row.place(), message)
        return sound
    if (offset and offset >= sound.seconds) or offset + (seconds or 0) > sound.seconds + OVERSHOOT:
        raise DataError(
            f"{row.place()}: the part from {offset:g} s reaches past the recording's {sound.seconds:g} s. "
            "Give offset and duration in seconds."
        )
    return sound.part(offset, seconds)


def read_utterance(row: Row, id: str | int, findings: Findings) -> Utterance:
    audio, text = row.values["audio"], row.values.get("text")
    if not isinstance(text, str | int | None):
        raise DataError(f"{row.place()}: the transcript is {text!r:.60}, not text. Check dataset.columns.text.")
    text, name = "" if text is None else str(text).strip(), None if isinstance(audio, dict) else str(audio)
    sound = _part(Sound.of(audio, row), row, findings)
    speaker, hot = row.values.get("speaker"), hotwords.listed(row.values.get("hotwords"), row.place())
    if len(hot) > hotwords.MOST_IN_A_ROW:
        raise DataError(f"{row.place()}: a row takes {hotwords.MOST_IN_A_ROW} hotwords. Put more in {hotwords.KEY}.")
    more: dict[str, Any] = {"speaker": "" if speaker is None else str(speaker).strip(), "hotwords": hot}
    return Utterance(id=id, place=row.place(), labelled=bool(text), sound=sound, text=text, name=name, **more)
