"""Transcripts in other scripts, words that cannot be spelt, and ARPA files in other layouts."""

import hashlib
import io
import json
import time
from pathlib import Path

import psutil
import pytest

import nlpexp
from nlpexp.errors import DataError
from nlpexp.tasks.speech import cutting
from nlpexp.tasks.speech.alignment import align, joined, words_of
from nlpexp.tasks.speech.decoding import spelt
from nlpexp.tasks.speech.language_model import LanguageModel, estimate
from nlpexp.tasks.speech.vocabulary import Vocabulary, is_turkic, normalise_plainly
from tests.support.commands import found, succeed, write
from tests.support.sounds import LETTERS, PIECES, TEXTS, heard
from tests.support.speech import CLIPS, train
from tests.support.tiny import tiny_ctc

CLIP = str(CLIPS / "dev-01.ogg")


@pytest.mark.parametrize(
    ("text", "standard", "folded"),
    [
        ("İzmir is ＢＩＧ", "izmir is big", "i\u0307zmir is big"),
        ("น้\u0e33", "น้\u0e33", "น้\u0e4d\u0e32"),
        ("ນ້\u0eb3 ㅋㅋ", "ນ້\u0eb3 ㅋㅋ", "ນ້\u0ecd\u0eb2 \u110f\u110f"),
        ("می\u200cروم\u200c \u200fمن", "می\u200cروم من", "میروم من"),
        ("ශ්\u200dරී a\u200cb", "ශ්\u200dරී ab", "ශ්රී ab"),
        ("צ\u05f3יפס", "צ\u05f3יפס", "צ יפס"),
        ("So [noise] <unk> [door slams] on", "so on", "so noise <unk> door slams on"),
        ("[He said it to me]", "he said it to me", "he said it to me"),
    ],
)
def test_spelling_survives_and_noise_does_not(text, standard, folded):
    assert [normalise_plainly(text, kind) for kind in ("standard", "folded")] == [standard, folded]
    assert Vocabulary.of_texts([standard]).normalise(text) == standard


def test_checkpoint_gets_only_what_it_can_spell():
    assert Vocabulary.of_texts(["น\u0e4d\u0e32 میروم"]).normalise("น\u0e33 می\u200cروم") == "น\u0e4d\u0e32 میروم"
    assert Vocabulary(["", " ", "a", "[laughter]"], 0, None).normalise("a [laughter] [cough]") == "a [laughter]"
    assert Vocabulary.of_texts(["ılık iyi ğş"]).normalise("ILIK İyi") == "ılık iyi"
    assert Vocabulary.of_texts(["ILIK İYİ ĞŞ"]).normalise("ılık iyi") == "ILIK İYİ"
    assert is_turkic(["ILIK BİR GÜN"]) and not is_turkic(["Ich bin mit Yıldız in die Innenstadt, wie immer, mit Iris"])


def test_run_keeps_its_orthography_and_an_older_model_its_own():
    rows = [{"audio": CLIP, "text": text} for text in ("İyi Işık [noise]", "ILIK 12 gün", "[noise]")]
    data = ("dataset=files", f"dataset.train={write('a.jsonl', rows)}", "task.vocabulary=train")
    run = train(*data, "trainer.max_steps=0")
    assert [row["reference"] for row in nlpexp.load("run").predict(rows)] == ["iyi ışık", "ılık 12 gün", ""]
    assert "wer" in nlpexp.load("run").evaluate(rows)
    assert found(run.report, "train", "noise_marks") and found(run.report, "train", "digits")
    succeed("lm", "input=a.jsonl", "output=a.arpa")
    assert set(LanguageModel.read(Path("a.arpa")).unigrams) == {"iyi", "ışık", "ılık", "12", "gün"}

    manifest = run.json("model/nlpexp.json") | {"config_version": 1}
    del manifest["task"]["settings"]["orthography"], manifest["task"]["state"]["vocabulary"]["orthography"]
    Path("run/model/nlpexp.json").write_text(json.dumps(manifest))
    older = [row["reference"] for row in nlpexp.load("run").predict(rows)]
    assert older == ["i\u0307yi işık noise", "ilik 12 gün", "noise"]


@pytest.mark.parametrize("symbols", [LETTERS, PIECES])
@pytest.mark.parametrize(
    ("written", "said"), [("1455,", "FOURTEEN FIFTY FIVE"), ("21st", "TWENTY FIRST"), ("B-52", "B FIFTY TWO")]
)
def test_number_gets_all_the_time_in_which_it_is_said(symbols, written, said):
    frames = heard(f"ABOUT {said} WAS IT", symbols=symbols, pause=4)
    frames = frames.joined(
        [frames[n : n + 1] for n in range(len(frames)) for _ in range(1 + 2 * (not frames.ids[n, 0]))]
    )
    truth = [own for _, own in spelt(frames.ids[:, 0].tolist(), symbols.spellings)]
    _, number, after, _ = align(frames, ["about", written, "was", "it"], symbols)
    assert (number[1:3], after[1]) == ((truth[1][0], truth[-3][-1]), truth[-2][0])


def test_signs_alone_take_linear_time():
    started = time.process_time()
    assert len(words_of("- " * 100_000)) == 1 and words_of("- a - b") == ["- a -", "b"]
    assert joined(["!" * 200_000, "他"]).endswith("! 他") and joined(["他!", "他"]) == "他!他"
    assert len(LETTERS.normalise("\u0301\u0316" * 100_000)) == 30
    words = [{"word": word, "start": 0, "end": 1} for word in ("!," * 100_000 + "a", "b")]
    assert len(list(cutting.cut(words, 1, lambda _: True))) == 1
    assert time.process_time() - started < 3


def test_align_reads_a_book_of_signs_and_refuses_more():
    model = nlpexp.load(tiny_ctc())
    started = time.process_time()
    [row] = model.align([{"audio": CLIP, "text": "- " * 200_000}])
    with pytest.raises(DataError, match="far more than"):
        model.align([{"audio": CLIP, "text": "- " * 5_000_000}])
    assert len(row["words"]) == 1 and time.process_time() - started < 5


def scores(text):
    model = LanguageModel.read(Path(write("a.arpa", text)))
    states = [model.scorer.start(False)]
    states += [model.scorer.score(states[0], id)[0] for id in range(len(model.unigrams))]
    return [model.scorer.score(state, id)[1] for state in states for id in range(len(model.unigrams))]


@pytest.fixture
def arpa():
    estimate(TEXTS, "words").write(file := io.StringIO())
    return file.getvalue()


@pytest.mark.parametrize(
    "changes",
    [{"\t": " "}, {"\t": "  ", "=": "=  ", "\n": " \n "}, {"\n\n": "\n"}, {"\n": "\n\n"}, {"s>": "S>"}],
    ids=["spaces", "padded", "no blank lines", "many", "capitals"],
)
def test_arpa_in_any_layout_gives_the_same_scores(arpa, changes):
    other = arpa
    for old, new in changes.items():
        other = other.replace(old, new)
    assert scores(other) == scores(arpa)


def test_arpa_with_a_chance_above_one(arpa):
    [line] = (line for line in arpa.splitlines() if "\t<s> THE\t" in line)
    assert max(scores(arpa.replace(line, "4.3e-07\t<s> THE\t0"))) == 0
    with pytest.raises(DataError, match="above 0"):
        scores(arpa.replace(line, "0.7\t<s> THE\t0"))
    with pytest.raises(DataError, match="cannot be used") as error:
        scores(arpa.replace("<s>", "<start>"))
    assert "build_binary" not in str(error.value)


def test_copy_is_not_held_open_which_windows_forbids_and_its_digest_is_of_the_users_text(arpa):
    model = LanguageModel.read(Path(write("a.arpa", f"a remark\n{arpa}".replace("\t", " "))))
    assert str(copy := model.path) not in [file.path for file in psutil.Process().open_files()]
    assert model.digest() == hashlib.sha256(arpa.replace("\t", " ").encode() + b"\n").hexdigest()
    del model
    assert not copy.exists()
