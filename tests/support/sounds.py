"""Made-up recordings, and what a model might hear in one."""

from string import ascii_uppercase

import av
import numpy as np

from nlpexp.tasks.speech.decoding import Frames
from nlpexp.tasks.speech.vocabulary import Vocabulary

RATE = 48_000
LETTERS = Vocabulary(["", "", " ", *ascii_uppercase], 0, 1)
PIECES = Vocabulary(["", "", *ascii_uppercase, *(f" {own}" for own in ascii_uppercase)], 0, 1)
TEXTS = ["THE CAT SAT", "THE CAT RAN", "A DOG SAT", "THE DOG RAN"] * 3


def heard(text, doubts=(), symbols=LETTERS, pause=1):
    """Two frames for each symbol, and then blanks. Where it doubts a symbol, the other one comes a close second."""
    rows, doubts = [], {symbols.spellings.index(a): symbols.spellings.index(b) for a, b in doubts}
    for id in symbols.encode(text)[0]:
        for own in [id, id, *[0] * (pause if symbols.spellings[id] == " " else 1)]:
            rows.append(np.full(len(symbols.spellings), 1e-7))
            rows[-1][own] = 0.6 if own in doubts else 1
            rows[-1][doubts.get(own, 1)] += 0.4 * (own in doubts)
    ids = np.argsort(-np.array(rows), 1, kind="stable")
    times = (np.arange(len(rows))[:, None] + [0, 1]) * 0.02
    return Frames(ids, np.log(np.take_along_axis(np.array(rows), ids, 1)), times, -60.0 * (ids[:, 0] < 3))


def rising_tone(name, codec, seconds):
    """In second n, it has 200 * (n + 1) Hz."""
    time = np.arange(seconds * RATE) / RATE
    tone = 0.5 * np.sin(2 * np.pi * 200 * (time // 1 + 1) * time)
    frame = av.AudioFrame.from_ndarray(np.stack([tone, tone]).astype(np.float32), "fltp", "stereo")
    frame.sample_rate, frame.pts = RATE, 0
    with av.open(name, "w") as container:
        track = container.add_stream(codec, RATE)
        container.mux([*track.encode(frame), *track.encode(None)])
