"""What is held out, and what a held-out recording is decoded with."""

import numpy as np
import pytest
import soundfile

from nlpexp.tasks.speech.transcriber import Transcriber
from tests.support.commands import write
from tests.support.speech import train

WORDS = ["gate", "one", "two", "north", "south", "east", "west", "tower"]


def parts(offsets):
    """Of one recording."""
    soundfile.write("a.wav", np.random.default_rng(0).normal(0, 0.1, 16_000 * 20), 16_000)
    return [{"audio": "a.wav", "offset": at, "duration": 1, "text": WORDS[at % len(WORDS)]} for at in offsets]


@pytest.mark.parametrize("weights", [[], ["task.language_weight=1", "task.word_bonus=0"]], ids=["tuned", "given"])
def test_no_held_out_transcript_is_in_the_language_model_that_decodes_it(weights, monkeypatch):
    path, read = Transcriber._path, []

    def path_and_note(transcriber, record, *more):
        if not transcriber.in_fold:
            read.append(transcriber.plain(record.text) in transcriber.language_model.unigrams)
        return path(transcriber, record, *more)

    monkeypatch.setattr(Transcriber, "_path", path_and_note)
    run = train("dataset.train=" + write("a.jsonl", parts(range(len(WORDS)))), "task.language_model=train", *weights)
    assert "wer" in run.metrics["estimate"] and read and not any(read)
    assert {word.upper() for word in WORDS} <= set(next(run.folder.glob("model/**/*.arpa")).read_text().split())


def test_only_the_same_sound_is_a_copy():
    files = (
        "dataset.train=" + write("a.jsonl", parts(range(4))),
        "dataset.test=" + write("b.jsonl", parts(range(3, 12))),
    )
    result = train(*files).result
    assert "The other 1 of test's 9 rows are copies" in result.out + result.err
