"""Vocabulary, decoding, chunks and scores: all that needs no model."""

from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.tasks.speech.decoding import beam_search, read_words
from nlpexp.tasks.speech.framing import cut_chunks, draw_spans
from nlpexp.tasks.speech.scoring import score_transcripts, worst_alignments
from nlpexp.tasks.speech.vocabulary import Vocabulary, frames_needed

ENGLISH = Vocabulary(["", "", " ", "'", *"ABCDEFGHIJKLMNOPQRSTUVWXYZ"], blank=0, unknown=1)


def words(frames, spellings=ENGLISH.spellings):
    path = [0 if frame == "_" else spellings.index(frame) for frame in frames]
    return read_words(path, np.zeros(len(path)), (np.arange(len(path))[:, None] + [0, 1]) * 0.02, spellings)


def test_blank_keeps_a_double_letter():
    assert [word["word"] for word in words("TO_O")] == ["TOO"]
    found = [(word["word"], word["start"], word["end"]) for word in words("_TTOO_  _GO ")]
    assert found == [("TO", 0.02, 0.1), ("GO", 0.18, 0.22)]


def test_word_pieces():
    pieces = Vocabulary(["", " th", " the", "e", "n", " n"], blank=0, unknown=None)
    assert pieces.encode("then ne7") == ([2, 4, 5, 3], ["7"])
    assert [word["word"] for word in words([" the", "n", " n", "e"], pieces.spellings)] == ["then", "ne"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It’s “well-known”, isn't it?", "IT'S WELL KNOWN ISN'T IT"),
        ("'Ｈi'\u200b|there", "HI THERE"),
        ("你好， 世界。", "你好世界"),
    ],
)
def test_normalising(text, expected):
    assert ENGLISH.normalise(text) == expected


@given(st.lists(st.integers(1, 2), min_size=1, max_size=5), st.integers(1, 9))
def test_frames_needed_is_where_the_loss_becomes_finite(ids, frames):
    loss = torch.nn.functional.ctc_loss(torch.zeros(frames, 1, 3), torch.tensor([ids]), [frames], [len(ids)])
    assert loss.isfinite() == (frames >= frames_needed(ids))


def collapse(path):
    return tuple(symbol for symbol, _ in groupby(path) if symbol)


def search(scores, width):
    ids = np.argsort(-scores, axis=1)
    return collapse(ids[range(len(ids)), beam_search(ids, np.take_along_axis(scores, ids, 1), 0, width)].tolist())


@given(st.integers(0, 10_000), st.integers(0, 5))
def test_wide_beam_finds_the_most_probable_transcript(seed, frames):
    chances = np.random.default_rng(seed).dirichlet([2] * 3, frames)
    totals = defaultdict(float)
    for path in product(range(3), repeat=frames):
        totals[collapse(path)] += np.prod([chances[frame, symbol] for frame, symbol in enumerate(path)])
    assert search(np.log(chances), 100) == max(totals, key=totals.get)


def test_beam_adds_up_paths_where_greedy_takes_the_best_one():
    assert search(np.log([[0.6, 0.4]] * 2), 2) == (1,)


@given(st.lists(st.integers(0, 50), max_size=6), st.integers(1, 5), st.integers(0, 20))
def test_chunks_tile_the_recording(blocks, context, more):
    size, whole = 3 * context + more, np.arange(sum(blocks), dtype=np.float32)
    chunks = list(cut_chunks(np.split(whole, np.cumsum(blocks, dtype=int)), size, context))
    assert np.concatenate([chunk.samples[slice(*chunk.owned)] for chunk in chunks]).tolist() == whole.tolist()
    assert all(len(chunk.samples) <= size and chunk.samples[:1].sum() == chunk.start for chunk in chunks)
    assert len(chunks) == 1 or len(whole) > size


def test_time_masks_cover_their_share_of_short_clips_too():
    rng = np.random.default_rng(0)
    assert np.mean([draw_spans(20, 0.05, 10, rng) for _ in range(3000)]) == pytest.approx(0.05, abs=0.01)
    assert not draw_spans(8, 1, 10, rng).any()


def test_errors_are_summed_before_they_are_divided():
    assert score_transcripts(["GREEN"], ["GREN"])["cer"] == 0.2
    scores = score_transcripts(["A B C D", "E", "F", ""], ["A X C D", "", "F G", "H"])
    assert scores["wer"] == pytest.approx(4 / 6)
    assert [scores[f"{kind}/words"] for kind in ("substitutions", "deletions", "insertions")] == [1, 1, 2]


def test_worst_come_first_with_their_alignment():
    text = worst_alignments(["a", "b", "c"], ["X Y", "SAME", "ONE TWO SIX"], ["X Z", "SAME", "WON TWO"], "words")
    assert text.startswith("2 of 3 utterances")
    assert text.index("c: 2 wrong in 3 words\nREF: ONE TWO SIX\nHYP: WON TWO ***") < text.index("a: 1 wrong")
