"""Learning from texts without labels. To the tiny random encoder, texts are alike if they share words."""

import signal

import pandas as pd
import pytest

import nlpexp
from tests.support.commands import Run, check, found, refusal, short, succeed, train, write
from tests.support.processes import Signal, forked
from tests.support.topics import TOPICS, encoder, rows_of


def usual(*more):
    write("train.jsonl", rows_of(2, seed=1))
    write("test.jsonl", rows_of(10, seed=2))
    write("pool.txt", "".join(f"{row['text']}\n" for row in rows_of(40, seed=3)))
    files = ["dataset.train=train.jsonl", "dataset.test=test.jsonl", "dataset.unlabelled=pool.txt"]
    return ["task=classification", f"model.name={encoder()}", "adapter=none", *files, *more]


def plan_of(report):
    return {entry["key"]: entry for entry in report["plan"]}


def test_pool_helps_and_the_run_without_it_is_a_baseline():
    run = train(*usual("baselines=true", "dataset.shots=1"))
    plain = train(*usual("dataset.shots=1", "dataset.unlabelled=null", "run_dir=plain"))
    assert run.json("baselines.json")["without_unlabelled"]["test"]["accuracy"] == plain.metrics["test"]["accuracy"]
    assert Run("run/without_unlabelled").column("loss") == plain.column("loss")
    assert run.metrics["test"]["accuracy"] > plain.metrics["test"]["accuracy"]
    assert all(row["terms"]["guess"] > 0 for row in run.history if "lr" in row)
    assert "got a guess" in run.result.out


def test_pool_leaves_out_copies_of_labelled_rows_and_ignores_its_own_labels():
    overrides, test = usual("dataset.unlabelled=pool.jsonl"), rows_of(10, seed=2)
    copies = [test[0]["text"].upper(), test[1]["text"] + " a", rows_of(2, seed=1)[0]["text"]]
    write("pool.jsonl", [row | {"label": "other"} for row in rows_of(40, seed=3)] + [{"text": one} for one in copies])
    report = check(*overrides)
    assert found(report, "unlabelled", "copies")[0]["count"] == 3
    assert report["splits"]["unlabelled"]["examples"] == 160
    assert report["labels"] == sorted(TOPICS)
    limit = plan_of(check(*overrides, "dataset.unlabelled_limit=70"))["dataset.unlabelled_limit"]
    assert limit["value"] == 70
    assert "of 163 " in limit["reason"]


def test_rows_without_an_answer_join_the_pool():
    overrides = usual("dataset.unlabelled=null", "dataset.train=some.jsonl")
    write("some.jsonl", rows_of(2, seed=1) + [row | {"label": None} for row in rows_of(20, seed=3)])
    assert check(*overrides)["splits"]["unlabelled"]["examples"] == 80
    report = check(*overrides, "task.use_unlabelled=false")
    assert "unlabelled" not in report["splits"]
    assert found(report, "train", "unlabelled")[0]["count"] == 80


def test_folds_guess_without_their_held_out_rows(monkeypatch):
    from nlpexp.tasks.classification.unlabelled.spreading import Cloud

    sizes, spread = [], Cloud.spread
    monkeypatch.setattr(Cloud, "spread", lambda self, rows, *more: sizes.append(len(rows)) or spread(self, rows, *more))
    run = train(*usual("dataset.test=null", "task.learn_names=false", "adapter=full", "baselines=true"))
    assert sizes[0] == 8
    assert sum(8 - size for size in sizes[1:]) == 8
    assert "estimate" in run.metrics
    assert "dev" in run.json("baselines.json")["without_unlabelled"]


def test_descriptions_and_a_pool_give_a_classifier_that_needs_neither_file():
    lines = [f"{number}\t{' '.join(words[:4])}\n" for number, words in enumerate(TOPICS.values())]
    overrides = usual("dataset.train=null", "dataset.test=null", f"task.classes={write('classes.tsv', ''.join(lines))}")
    run = train(*overrides, "baselines=true")
    assert run.metrics == {}
    assert "no score yet" in run.result.out
    assert run.report["splits"]["train"]["examples"] == 0
    write("classes.tsv", "")
    test = [row | {"label": list(TOPICS).index(row["label"])} for row in rows_of(10, seed=2)]
    assert nlpexp.load("run").evaluate(test)["accuracy"] > 0.8


def test_python_takes_texts_and_classes_alone():
    described = ",".join(f"类{number} x:{words[0]}" for number, words in enumerate(TOPICS.values()))
    overrides = short("task=classification", f"model.name={encoder()}", "adapter=none", f"task.classes={{{described}}}")
    run = nlpexp.train(*overrides, unlabelled=pd.Series([None, *(row["text"] for row in rows_of(20, seed=3))]))
    assert Run(run.folder).report["splits"].keys() == {"train", "unlabelled"}
    assert run.predict(["parcel"])[0]["label"].startswith("类")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["task=notes"], "task=notes cannot learn from dataset.unlabelled"),
        (["task=speech"], "task=speech cannot learn from dataset.unlabelled"),
        (["task.problem=multi_label"], "the problem is multi_label"),
        (["dataset.unlabelled=absent.txt"], "dataset.unlabelled: no file matches"),
        (["dataset.train=null"], "name two classes or more"),
        (["dataset.train=null", "task.classes=[1,2]"], "The name 1 does not say"),
        (["dataset.train=null", "task.classes=a,b"], "write task.classes=[a,b]"),
        (["dataset.train=null", "task.classes=[good,bad]", "task.head_start=random"], "only a sentence encoder"),
    ],
)
def test_refusals(overrides, message):
    assert message in refusal("check", *short(*usual(*overrides)))


def test_one_name_like_a_code_among_words_is_its_own_example():
    report = check(*usual("dataset.train=null", "dataset.test=null", "task.classes=[taxes,income,w2]"))
    assert report["splits"]["train"]["encoded_examples"] == 3


def test_pool_that_is_not_used_is_told_of():
    overrides = usual()
    write("pool.txt", "the parcel\n")
    assert "dataset.unlabelled has no effect: it takes 50" in succeed("check", *short(*overrides)).err


def test_with_many_labels_the_pool_is_used_only_on_request():
    overrides = usual()
    write("train.jsonl", rows_of(13, seed=1))
    assert "dataset.unlabelled has no effect: with over 12 rows a class" in succeed("check", *short(*overrides)).err
    assert "unlabelled" in check(*overrides, "task.use_unlabelled=true")["splits"]


@pytest.mark.exhaustive
def test_changed_pool_is_other_data():
    train(*(overrides := usual()))
    write("pool.txt", "".join(f"{row['text']}\n" for row in rows_of(40, seed=4)))
    assert "the unlabelled data has changed" in refusal("train", *short(*overrides))


TUNED = ("adapter=full", "optimizer.lr=1e-3", "dataset.dev_share=0", "trainer.max_steps=6", "trainer.batch_size=4")


def test_micro_batches_change_no_loss():
    whole = train(*usual(*TUNED, "model.dropout=0"))
    single = train(*usual(*TUNED, "model.dropout=0", "trainer.max_tokens=1", "run_dir=single"))
    assert whole.column("examples") == [8] * 6
    assert single.column("loss") == pytest.approx(whole.column("loss"), abs=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["ddp", "fsdp"])
def test_one_result_under_launchers(launcher):
    overrides = usual(*TUNED, "model.dropout=0", "baselines=true")
    result = forked("train", *short(*overrides, f"launcher={launcher}", "trainer.max_tokens=30"), nproc=2)
    assert result.status == 0, result.err
    one = train(*overrides, "run_dir=one")
    assert Run("run").column("loss") == pytest.approx(one.column("loss"), abs=1e-4)
    assert "without_unlabelled" in Run("run").json("baselines.json")


@pytest.mark.exhaustive
def test_killed_run_ends_like_an_unbroken_one():
    overrides = usual(*TUNED, "trainer.checkpoint_every=2", "baselines=true")
    assert forked("train", *short(*overrides, "run_dir=unbroken")).status == 0
    for moment in (Signal("step-000004", 3), Signal("without_unlabelled/checkpoints")):
        assert forked("train", *short(*overrides), before=moment).status == -signal.SIGKILL
    assert forked("train", *short(*overrides)).status == 0
    assert Run("run").model_bytes == Run("unbroken").model_bytes
    assert Run("run").json("baselines.json") == Run("unbroken").json("baselines.json")
