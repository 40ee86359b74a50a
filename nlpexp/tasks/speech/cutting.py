"""Timed words, cut at their pauses: into subtitles, and into clips to train on."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import regex
from rapidfuzz.distance import Levenshtein

from nlpexp.data.language import UNSPACED
from nlpexp.errors import DataError
from nlpexp.tasks.shapes import Prediction
from nlpexp.tasks.speech.alignment import joined, words_of

Word = dict[str, Any]

LINE, WIDE = 42, 2.6  # columns; a line has room for 16 Chinese characters
CUE_PAUSE, CUE_SECONDS, LEAST_SHOWN = 0.6, 7.0, 1.0
CLIP_PAUSE, CLIP_SECONDS, PADDING = 1.0, 15.0, 0.2
DOUBTFUL = 0.25  # the share of a clip's characters that were heard otherwise
MOST_DIFFERENT = 12  # characters in a row, about two words, that may be missing or added
PAUSE_OF = ((r"[.!?。！？][^\w.!?。！？]*$", 0.5), (r"[,;:，；：、][^\w,;:，；：、]*$", 0.2))


def text_of(words: Sequence[Word]) -> str:
    return joined([word["word"] for word in words])


def cut(words: Sequence[Word], pause: float, fits: Callable[[Sequence[Word]], bool]) -> Iterator[Sequence[Word]]:
    """At every `pause`. A part that does not fit is cut again, at a long gap or a stop, and rather near its middle."""
    gaps = np.array([after["start"] - before["end"] for before, after in pairwise(words)])
    merits = gaps + [
        next((worth for mark, worth in PAUSE_OF if re.search(mark, word["word"])), 0) for word in words[:-1]
    ]
    waiting = list(pairwise([0, *(1 + np.flatnonzero(gaps >= pause)).tolist(), len(words)]))[::-1] if words else []
    while waiting:
        start, stop = waiting.pop()
        if stop - start == 1 or fits(words[start:stop]):
            yield words[start:stop]
        else:
            shares = np.arange(1, stop - start) / (stop - start)
            middle = start + 1 + int(((merits[start : stop - 1] + 0.1) * shares * (1 - shares)).argmax())
            waiting += [(middle, stop), (start, middle)]


def _seconds(words: Sequence[Word]) -> float:
    return words[-1]["end"] - words[0]["start"]


def clips(words: Sequence[Word], heard: Sequence[Word], seconds: float, plain: Callable[[str], str]) -> list[Word]:
    """Each with its `offset`, `duration` and `text`, what was `heard` there, and whether that makes it `doubtful`."""
    parts = list(cut(words, CLIP_PAUSE, lambda some: _seconds(some) + 2 * PADDING <= CLIP_SECONDS))
    borders = [0, *((before[-1]["end"] + after[0]["start"]) / 2 for before, after in pairwise(parts)), seconds]
    middles, found = [(word["start"] + word["end"]) / 2 for word in heard], []
    for part, (least, most) in zip(parts, pairwise(borders), strict=False):
        start, end = max(least, part[0]["start"] - PADDING), min(most, part[-1]["end"] + PADDING)
        said, text = text_of(heard[slice(*np.searchsorted(middles, [start, end]))]), text_of(part)
        sides = [plain(side).replace(" ", "") for side in (text, said)]
        is_unlike = (
            Levenshtein.normalized_distance(*sides) > DOUBTFUL or abs(len(sides[0]) - len(sides[1])) > MOST_DIFFERENT
        )
        extent = {"offset": round(start, 3), "duration": round(end - start, 3)}
        found.append(extent | {"text": text, "heard": said, "doubtful": is_unlike})
    return found


def _width(words: Sequence[Word]) -> float:
    return len(text := text_of(words)) + (WIDE - 1) * len(regex.findall(UNSPACED, text))


def _lines(words: Sequence[Word]) -> list[Sequence[Word]]:
    """One, or the two most equal."""
    if len(words) == 1 or _width(words) <= LINE:
        return [words]
    return min(([words[:at], words[at:]] for at in range(1, len(words))), key=lambda two: max(map(_width, two)))


def _fits_a_cue(words: Sequence[Word]) -> bool:
    is_short = _seconds(words) <= CUE_SECONDS and len(words) <= 2 * LINE
    return is_short and max(map(_width, _lines(words))) <= LINE


def in_the_recording(row: Prediction) -> Iterator[Word]:
    """Times count from the file's start. Text without spaces shares its time among its characters."""
    for word in row["words"]:
        parts = words_of(word["word"])
        times = np.linspace(word["start"], word["end"], len(parts) + 1) + row["offset"]
        for part, (start, end) in zip(parts, pairwise(times.tolist()), strict=True):
            yield word | {"word": part, "start": start, "end": end}


def _cues(rows: Sequence[Prediction], comma: str) -> Iterator[tuple[str, str]]:
    """Each one's times and text."""

    def clock(thousandths: int) -> str:
        seconds = thousandths // 1000
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{comma}{thousandths % 1000:03}"

    if len(names := {row["audio"] or row["id"] for row in rows}) > 1:
        raise DataError(f"Subtitles are for one recording, and the input has {len(names)}. Give one, or use .ctm.")
    words = sorted((word for row in rows for word in in_the_recording(row)), key=lambda word: word["start"])
    parts, shown = list(cut(words, CUE_PAUSE, _fits_a_cue)), 0
    end = max((row["offset"] + row["duration"] for row in rows), default=0)
    limits = [*(part[0]["start"] for part in parts[1:]), end]
    for part, limit in zip(parts, limits, strict=False):
        start = max(shown, round(1000 * part[0]["start"]))
        shown = max(start + 1, round(1000 * min(limit, max(part[-1]["end"], part[0]["start"] + LEAST_SHOWN))))
        yield f"{clock(start)} --> {clock(shown)}", "\n".join(map(text_of, _lines(part)))


def srt(_records: Any, rows: Sequence[Prediction]) -> str:
    """The format has no escapes, so an unseen character breaks up what a player would take for a tag or a time."""
    cues = ((times, re.sub("([<{]|--(?=>))", "\\1\u2060", text)) for times, text in _cues(rows, ","))
    return "".join(f"{number}\n{times}\n{text}\n\n" for number, (times, text) in enumerate(cues, 1))


def vtt(_records: Any, rows: Sequence[Prediction]) -> str:
    return "WEBVTT\n\n" + "".join(f"{times}\n{html.escape(text, quote=False)}\n\n" for times, text in _cues(rows, "."))


def ctm(_records: Any, rows: Sequence[Prediction]) -> str:
    """NIST's: recording, channel, start, duration, word and confidence."""
    files = {str(row["audio"] or row["id"]) for row in rows}
    are_distinct = len({Path(file).stem for file in files}) == len(files)
    lines = []
    for row in rows:
        name = str(row["audio"] or row["id"])
        name = "_".join((Path(name).stem if are_distinct else name).split())
        for word in in_the_recording(row):
            text, seconds = "".join(word["word"].split()), word["end"] - word["start"]
            lines.append(
                (name, word["start"], f"{name} 1 {word['start']:.3f} {seconds:.3f} {text} {word['confidence']:.4f}\n")
            )
    return "".join(line for *_, line in sorted(lines, key=lambda line: line[:2]))
