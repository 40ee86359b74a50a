"""Transcribes the recording that each line of a file names, and prints the rows of `nlpexp predict` as JSON Lines.

python example.py FILE
"""

import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import soxr
import transformers

from nlpexp.data.audio import file_blocks, file_extent
from nlpexp.tasks.speech.decoding import Frames, read_words, searched_path
from nlpexp.tasks.speech.framing import Framing, cut_chunks, owned_frames
from nlpexp.tasks.speech.guided import GuidedDecoder
from nlpexp.tasks.speech.hotwords import listed
from nlpexp.tasks.speech.language_model import FILE, Arpa, Weights
from nlpexp.tasks.speech.records import describes_whole
from nlpexp.tasks.speech.vocabulary import Vocabulary
from nlpexp.tasks.standalone import HERE, load_model, log_softmax, print_row, read_inputs, setting


def sound_of(given: dict[str, Any]) -> tuple[np.ndarray, dict[str, float]]:
    """Mono at the model's rate, and which part of the recording it is. A path starts from the folder of FILE."""
    if isinstance(audio := given["audio"], dict):
        rate, size = audio["sampling_rate"], len(audio["array"])
    else:
        rate, size = file_extent(path := Path(sys.argv[1]).parent / audio.strip())
    offset, seconds = given.get("offset"), given.get("duration")
    is_whole = seconds is None or (offset is None and describes_whole(seconds, size / rate))
    start = min(size, round((offset or 0) * rate))
    count = size - start if is_whole else min(size - start, round(given["duration"] * rate))
    if isinstance(audio, dict):
        blocks = [np.array(audio["array"], np.float32)[start : start + count]]
    else:
        blocks = list(file_blocks(path, start, np.inf if count == size else count))
    mono = np.concatenate([np.empty(0, np.float32), *(x.mean(1) if x.ndim > 1 else x for x in blocks)])
    extent = {"offset": round(start / rate, 6), "duration": round(count / rate, 6)}
    return mono if rate == setting("rate") else soxr.resample(mono, rate, setting("rate")), extent


@cache
def load_extractor() -> Any:
    return transformers.AutoFeatureExtractor.from_pretrained(HERE)


def model_inputs(wave: np.ndarray) -> dict[str, np.ndarray]:
    if setting("onnx"):
        return {"input_values": (wave - wave.mean()) / np.sqrt(wave.var() + 1e-7) if setting("normalises") else wave}
    inputs = load_extractor()(wave, sampling_rate=setting("rate"), return_tensors="np")
    return {name: batch[0] for name, batch in inputs.items()}


def listen(samples: np.ndarray) -> Iterator[Frames]:
    """A long recording is read in overlapping chunks."""
    framing = Framing(**setting("framing"))
    for chunk in cut_chunks([samples], *setting("chunks")):
        chunk = chunk.at_least(framing.window)
        scores = log_softmax(load_model()(model_inputs(chunk.samples))[0][0])
        ids = np.argsort(-scores, kind="stable")[:, : Frames.SYMBOLS]
        yield owned_frames(chunk, ids, np.take_along_axis(scores, ids, 1), framing, setting("rate"))


@cache
def load_decoder() -> GuidedDecoder:
    model = Arpa(FILE, HERE / FILE) if setting("language_model") else None
    return GuidedDecoder(Vocabulary(**setting("vocabulary")), model, **setting("decoder"))


def path_of(frames: Frames, hotwords: list[str]) -> np.ndarray:
    """A symbol for each frame."""
    if setting("guided"):
        spell = load_decoder().symbols.normalise if setting("normalises_text") else lambda text: " ".join(text.split())
        return load_decoder().path(frames, Weights(*setting("weights")), [*setting("hotwords"), *map(spell, hotwords)])
    if hotwords:
        raise SystemExit("This model was exported without a language model or hotwords, so an input can have none.")
    if setting("searches"):
        return searched_path(frames, setting("vocabulary")["blank"], setting("beam_size"))
    return frames.ids[:, 0]


def transcribe(given: dict[str, Any]) -> dict[str, Any]:
    samples, extent = sound_of(given)
    frames = Frames.joined(list(listen(samples)))
    path = path_of(frames, listed(given.get("hotwords"), f"The input {given['id']}"))
    words = read_words(
        path.tolist(), frames.of(path), frames.times, setting("vocabulary")["spellings"], frames.loudness
    )
    name = given["audio"] if isinstance(given["audio"], str) else None
    return {"audio": name, "text": " ".join(word["word"] for word in words), "reference": None, "words": words} | extent


if __name__ == "__main__":
    for given in read_inputs("audio"):
        print_row({"id": given["id"]}, transcribe(given))
