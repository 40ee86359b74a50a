"""Taggers that learn from sentences without tags, and from a lexicon in place of tagged ones."""

import random
import signal
from pathlib import Path

import numpy as np
import pytest

from nlpexp.io.files import SCRATCH
from nlpexp.tasks.tagging import Tagging
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.unlabelled.guessing import by_word
from nlpexp.tasks.tagging.unlabelled.matches import known_words, matched_sentences
from tests.support.commands import Run, check, refusal, short, train, write
from tests.support.processes import Signal, forked
from tests.support.topics import TOPICS

WORDS = [*TOPICS["north"], *TOPICS["south"]]
NAMES = {kind: [word.title() for word in TOPICS[topic]] for kind, topic in (("PER", "east"), ("LOC", "west"))}
LISTED = {kind: names[:6] for kind, names in NAMES.items()}
TUNED = ("adapter=full", "optimizer.lr=1e-3", "dataset.dev_share=0", "trainer.max_steps=6", "trainer.batch_size=4")


def sentences(count, seed):
    rng, rows = random.Random(seed), []
    for _ in range(count):
        words = [(word, "O") for word in rng.sample(WORDS, 5)]
        for kind, names in NAMES.items():
            words.insert(rng.randrange(1, len(words)), (rng.choice(names), f"B-{kind}"))
        rows.append({"tokens": [word for word, _ in words], "tags": [tag for _, tag in words]})
    return rows


def usual(*more):
    write("train.jsonl", sentences(8, seed=1))
    write("test.jsonl", sentences(10, seed=2))
    write("pool.txt", "".join(" ".join(row["tokens"]) + "\n" for row in sentences(60, seed=3)))
    write("names.tsv", "".join(f"{name}\t{kind}\n" for kind, names in LISTED.items() for name in names))
    files = ["dataset.train=train.jsonl", "dataset.test=test.jsonl", "dataset.unlabelled=pool.txt"]
    return ["task=tagging", *files, *more]


@pytest.mark.parametrize("head", ["label_words", pytest.param("linear", marks=pytest.mark.exhaustive)])
def test_each_guess_trains_once_and_micro_batches_change_no_loss(head):
    overrides = usual(*TUNED, "model.dropout=0", f"task.head={head}")
    whole, single = train(*overrides), train(*overrides, "trainer.max_tokens=1", "run_dir=single")
    assert whole.column("examples") == [4 + 60 // 6] * 6
    assert all(terms["guess"] > 0 for terms in whole.column("terms"))
    assert single.column("loss") == pytest.approx(whole.column("loss"), abs=1e-4)
    assert "guessed the tags of 60 " in whole.result.out
    assert not Path("run/checkpoints/folds").exists()


@pytest.mark.exhaustive
def test_a_fold_is_guessed_for_without_its_held_out_entities(monkeypatch):
    known, guess_from = [], Tagging.guess_from

    def spy(self, records, *more):
        known.append({name for names in self._lexicon_for(records[0])[0].learned.values() for name in names})
        return guess_from(self, records, *more)

    monkeypatch.setattr(Tagging, "guess_from", spy)
    run = train(*usual("dataset.test=null", "task.lexicon=train", "baselines=true"))
    assert len(known) == 3
    assert all(fold < known[0] for fold in known[1:])
    assert "estimate" in run.metrics
    assert "dev" in run.json("baselines.json")["without_unlabelled"]


def test_a_word_takes_its_type_from_its_other_occurrences():
    logits = np.log([[0.1, 0.8, 0.1], [0.1, 0.8, 0.1], [0.1, 0.4, 0.5], [0.1, 0.4, 0.5]])
    assert by_word(logits, ["Mira", "Mira", "Mira", "Oslo"], bonus=1).argmax(1).tolist() == [1, 1, 1, 2]


def test_names_that_a_lexicon_lacks_are_unknown_and_not_outside():
    rows = sentences(200, seed=4)
    pool = [Sentence(id=n, place="pool:1", labelled=False, tokens=row["tokens"], tags=[]) for n, row in enumerate(rows)]
    fates = {"listed": [], "missed": [], "plain": []}
    for record in matched_sentences(LISTED, pool, "names.tsv"):
        for word, true, tag, mark in zip(
            record.tokens, rows[record.id]["tags"], record.tags, record.unknown, strict=True
        ):
            kind = "plain" if true == "O" else "listed" if word in LISTED[true[2:]] else "missed"
            fates[kind].append("unknown" if mark != "O" else tag == true)
    assert set(fates["listed"]) == set(fates["plain"]) == {True}
    assert fates["missed"].count("unknown") > 0.8 * len(fates["missed"]) > 0


def test_unknown_words_have_no_position_in_any_window():
    windows = [{key: np.array(places) for key in ("starts", "sizes", "labels")} for places in ([1, 2], [1], [1, 3])]
    marked = Sentence(id=0, place="", labelled=True, tokens=[], tags=["O", "B-x", "B-x", "B-x", "O"])
    assert [window["starts"].tolist() for window in known_words(windows, marked)] == [[1], [3]]


def test_lexicon_and_pool_give_a_tagger():
    run = train(*usual("dataset.train=null", "task.lexicon=names.tsv", "baselines=true", *TUNED))
    assert run.report["splits"]["train"]["examples"] == 0
    assert run.report["labels"] == ["B-LOC", "B-PER", "O"]
    assert run.json("baselines.json")["dictionary_with_lexicon"]["test"]["precision"] == 1
    for row in run.predictions():
        assert all(tag != "O" for word, tag in zip(row["tokens"], row["tags"], strict=True) if word in LISTED["PER"])


@pytest.mark.exhaustive
def test_run_from_a_lexicon_says_that_it_has_no_score():
    usual()
    run = train("task=tagging", "dataset.unlabelled=pool.txt", "task.lexicon=names.tsv", "baselines=true")
    assert run.metrics == {}
    assert "no score yet" in run.result.out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task.crf=true"], "task.crf=true has a loss of its own"),
        (["dataset.train=null"], "add task.lexicon=FILE"),
        (["dataset.train=null", "task.lexicon=pool.txt"], "Only 0 typed names"),
        (["dataset.train=null", "task.lexicon=names.tsv", "task.head=spans"], "needs every word's tag"),
    ],
)
def test_refusals(overrides, message):
    assert message in refusal("check", *short(*usual(*overrides)))


@pytest.mark.exhaustive
def test_many_spans_need_no_pool():
    overrides = usual()
    write("train.jsonl", sentences(260, seed=1))
    assert any("dataset.unlabelled has no effect" in line for line in check(*overrides)["idle_settings"])


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["ddp", "fsdp"])
def test_one_result_under_launchers(launcher):
    overrides = usual(*TUNED, "model.dropout=0")
    result = forked("train", *short(*overrides, f"launcher={launcher}", "trainer.max_tokens=40"), nproc=2)
    assert result.status == 0, result.err
    assert Run("run").column("loss") == pytest.approx(train(*overrides, "run_dir=one").column("loss"), abs=1e-4)


@pytest.mark.exhaustive
def test_run_that_is_killed_in_either_round_ends_like_an_unbroken_one():
    overrides = usual(*TUNED, "trainer.checkpoint_every=2")
    assert forked("train", *short(*overrides, "run_dir=unbroken")).status == 0
    assert forked("train", *short(*overrides), before=Signal("step-000004", 3)).status == -signal.SIGKILL
    assert not list(Path("run/checkpoints").glob("step-*"))
    assert "holds another run" in refusal("train", *short(*overrides, "optimizer.lr=2e-3"))
    assert (
        forked("train", *short(*overrides), before=Signal(f"checkpoints/{SCRATCH}step-000004")).status
        == -signal.SIGKILL
    )
    assert forked("train", *short(*overrides)).status == 0
    assert Run("run").model_bytes == Run("unbroken").model_bytes
