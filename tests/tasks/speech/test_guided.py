"""Language models, hotwords, alignment and subtitles, on frames that are written by hand."""

import gzip
import io
import random
from itertools import pairwise, product
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pytest
import srt
import webvtt

from nlpexp.errors import DataError
from nlpexp.tasks.speech import cutting
from nlpexp.tasks.speech.alignment import align, words_of
from nlpexp.tasks.speech.decoding import extents, read_words, spelt, timed
from nlpexp.tasks.speech.guided import GuidedDecoder
from nlpexp.tasks.speech.language_model import LanguageModel, Weights
from nlpexp.tasks.speech.ngrams import NgramModel
from nlpexp.tasks.speech.planning import GUIDED_BEAM
from nlpexp.tasks.speech.vocabulary import Vocabulary
from tests.support.commands import refusal, succeed, write
from tests.support.sounds import LETTERS, PIECES, TEXTS, heard

CHINESE = Vocabulary(["", "", " ", *"他她是事医一生"], 0, 1)


def decoded(frames, model=None, hotwords=(), symbols=LETTERS):
    decoder = GuidedDecoder(symbols, model, unspaced=symbols is CHINESE, beam=GUIDED_BEAM)
    path = decoder.path(frames, Weights(1, 0, 0.15, 1.5), hotwords)
    assert len(path) == len(frames)
    return " ".join(word for word, _ in spelt(path.tolist(), symbols.spellings))


@pytest.mark.parametrize(("order", "sentences"), list(product([2, 3, 4], [1, 300])))
def test_chances_add_up_to_one_after_any_history_as_kenlm_reads_them(order, sentences):
    rng, words = random.Random(0), [f"w{number}" for number in range(40)]
    rows = [rng.choices(words, [1 / (n + 1) ** 2 for n in range(40)], k=rng.randint(1, 8)) for _ in range(sentences)]
    NgramModel(rows, order).write(file := io.StringIO())
    model = LanguageModel.read(Path(write("a.arpa", file.getvalue())))
    scorer, ids = model.scorer, range(len(model.unigrams) + 1)
    state = scorer.start(False)
    for id in rng.choices(ids, [0.5**n + 0.01 for n in ids], k=30):
        total = sum(10 ** scorer.score(state, own)[1] for own in ids) + 10 ** scorer.finish(state)[1]
        assert total == pytest.approx(1, abs=1e-3)
        state = scorer.score(state, id)[0]


def test_word_that_follows_many_others_is_likelier_in_a_new_place():
    texts = ["SAN FRANCISCO"] * 9 + [f"{own} GLASSES" for own in ("MY", "HER", "NEW")]
    chances = LanguageModel.of_texts(texts, "words").unigrams
    assert chances["GLASSES"] > chances["FRANCISCO"]


@pytest.mark.parametrize(("symbols", "units"), [(LETTERS, "words"), (LETTERS, "characters"), (PIECES, "words")])
def test_model_mends_a_doubt_and_leaves_a_new_word(symbols, units):
    frames = heard("THE CUT SAT ZEBBY", [("U", "A")], symbols)
    assert decoded(frames, symbols=symbols) == "THE CUT SAT ZEBBY"
    assert decoded(frames, LanguageModel.of_texts(TEXTS, units), symbols=symbols) == "THE CAT SAT ZEBBY"


def test_text_without_spaces():
    frames, model = heard("他事一生", [("事", "是"), ("一", "医")], CHINESE), ["他是医生", "她是医生"] * 3
    assert decoded(frames, LanguageModel.of_texts(model, "characters"), symbols=CHINESE) == "他是医生"
    assert decoded(frames, hotwords=["医生"], symbols=CHINESE) == "他事医生"


@pytest.mark.parametrize("has_model", [False, True])
def test_hotword_or_phrase_wins_only_where_it_was_nearly_heard(has_model):
    frames, model = heard("THE CAT SAT", [("A", "O")]), LanguageModel.of_texts(TEXTS, "words") if has_model else None
    assert decoded(frames, model, ["THE COT SOT"]) == "THE COT SOT"
    assert decoded(frames, model, ["THE COT RAN", "KUBERNETES"]) == "THE CAT SAT"


def test_long_recording_is_decoded_in_pieces_that_lose_nothing():
    text = " ".join(TEXTS * 12)
    assert decoded(heard(text, pause=5), LanguageModel.of_texts(TEXTS, "words")) == text


def test_arpa_as_others_write_it():
    lines = ["made by hand", "", "\\data\\", "ngram 1=4", "ngram 2=1", "", "\\1-grams:", "-1\t</s>", "-99\t<s>\t0"]
    lines += ["-0.5\tthe\t0", "-0.5\tcat\t0", "", "\\2-grams:", "-0.1\tthe cat", "", "\\end\\", ""]
    Path("a.arpa.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-16")))
    assert decoded(heard("THE CUT ZEBBY", [("U", "A")]), LanguageModel.read(Path("a.arpa.gz"))) == "THE CAT ZEBBY"
    with pytest.raises(DataError, match="cannot be used"):
        _ = LanguageModel.read(Path(write("cut.arpa", "\n".join(lines[:-4])))).scorer
    with pytest.raises(DataError, match="nlpexp lm input"):
        LanguageModel.read(Path(write("a.txt", "the cat")))


def test_lm_reads_text_and_manifests_alike():
    write("a.txt", "The cat, sat.\n\nA dog\n")
    write("a.jsonl", [{"path": "a.wav", "sentence": text} for text in ("the cat sat", "a dog")])
    for name in ("txt", "jsonl"):
        assert "from 2 sentences" in succeed("lm", f"input=a.{name}", f"output={name}.arpa").out
    assert Path("txt.arpa").read_text() == Path("jsonl.arpa").read_text()
    assert "no text" in refusal("lm", f"input={write('b.txt', '...')}", "output=b.arpa")
    assert "order=9" in refusal("lm", "input=a.txt", "output=b.arpa", "order=9")
    assert refusal("lm", "input=a.txt", "output=a.txt") and "dog" in Path("a.txt").read_text()


def spoken(count=400):
    rng = random.Random(0)
    words = ["".join(rng.choices(ascii_uppercase, k=rng.randint(2, 7))) for _ in range(count)]
    frames = heard(" ".join(words), pause=8)
    return words, frames, [(word, own[0], own[-1]) for word, own in spelt(frames.ids[:, 0].tolist(), LETTERS.spellings)]


def test_alignment_finds_every_word_and_a_wrong_passage_moves_no_other():
    words, frames, truth = spoken()
    assert [own[:3] for own in align(frames, words, LETTERS)] == truth
    given = [*words[:100], *["unsaid"] * 20, *words[100:200], "1984", *words[201:300], *words[320:]]
    found = align(frames, given, LETTERS)
    assert [own[0] for own in found] == given and all(a[1] <= b[1] for a, b in pairwise(found))
    assert len(set(truth) & {own[:3] for own in found}) >= 375
    assert truth[200][1] <= found[220][1] <= truth[200][2]

    said = read_words(frames.ids[:, 0].tolist(), frames.scores[:, 0], frames.times, LETTERS.spellings)
    clips = cutting.clips(timed(found, frames.times, frames.loudness), said, len(frames) / 50, LETTERS.normalise)
    assert " ".join(own["text"] for own in clips) == " ".join(given) and max(own["duration"] for own in clips) <= 15
    assert all(own["doubtful"] for own in clips if "unsaid" in own["text"])
    assert all(
        own["doubtful"] == (own["text"] != own["heard"])
        for own in clips
        if own["text"].isupper() and "1" not in own["text"]
    )


def test_alignment_of_any_text_keeps_its_order():
    rng = random.Random(0)
    for _ in range(100):
        frames = heard("".join(rng.choices("AB ", k=rng.randint(1, 30))))
        words = words_of("".join(rng.choices("ab 1,他", k=rng.randint(0, 40))) + "a")
        found = align(frames, words, LETTERS)
        places = [frame for _, first, last, _ in found for frame in (first, last)]
        assert places == sorted(places) and places[-1] < len(frames) and len(found) == len(words)


def test_word_lasts_as_long_as_its_sound():
    loudness = np.repeat([-70.0, -20, -70, -25, -70], [10, 20, 30, 12, 10])
    assert extents([(12, 12), (21, 22), (62, 62)], loudness) == [(10, 19), (20, 29), (60, 71)]


def test_subtitles_are_read_by_other_parsers():
    words, frames, _ = spoken(100)
    words[3:5] = ["<b>&amp;", "a-->b"]
    rows = [{"id": 0, "audio": "a b.wav", "offset": 3600.0, "duration": len(frames) / 50}]
    rows[0]["words"] = timed(align(frames, words, LETTERS), frames.times, frames.loudness)
    cues, others = list(srt.parse(cutting.srt([], rows))), webvtt.from_string(cutting.vtt([], rows))
    assert " ".join(own.content for own in cues).replace("\u2060", "").split() == words and len(others) == len(cues)
    assert all(a.start < a.end <= b.start for a, b in pairwise(cues)) and others[0].start.startswith("01:00:00")
    assert all(own.content.count("\n") < 2 and (own.end - own.start).total_seconds() <= 7 for own in cues)
    assert max(len(line) for own in cues for line in own.content.splitlines()) <= 42
    assert "<b>" not in cutting.srt([], rows) + cutting.vtt([], rows)
    assert [line.split()[::4] for line in cutting.ctm([], rows).splitlines()] == [["a_b", word] for word in words]
    with pytest.raises(DataError, match="one recording"):
        cutting.srt([], [*rows, rows[0] | {"audio": "b.wav"}])


def test_cues_end_at_pauses_and_chinese_lines_are_short():
    def cues(*words):
        timed = [{"word": word, "start": start, "end": end} for word, start, end in words]
        row = {"id": 0, "audio": None, "offset": 0, "duration": 9, "words": timed}
        return [own.content for own in srt.parse(cutting.srt([], [row]))]

    assert cues(("one", 0, 1), ("two", 1.1, 2), ("three", 3, 4)) == ["one two", "three"]
    assert cues(("他" * 30, 0, 5)) == ["他" * 15 + "\n" + "他" * 15] and cues() == []
