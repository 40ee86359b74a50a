"""`nlpexp suggest`, and the way of its rows back into training."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import nlpexp
from nlpexp.data.splitting.drawing import Drawn
from nlpexp.inference.suggesting import Wish, choose, varied
from tests.support.commands import check, read_rows, refusal, succeed, train, write
from tests.support.tiny import SAMPLES
from tests.support.topics import encoder, rows_of

POOL = rows_of(15, seed=3)
COLUMNS = ("dataset.columns.text=review", "dataset.columns.label=topic")


def classifier(*more):
    write("labels/first.jsonl", [{"review": row["text"], "topic": row["label"]} for row in rows_of(2, seed=1)])
    write("pool.txt", "".join(f"{row['text']}\n" for row in [*rows_of(2, seed=1), *POOL, *POOL]))
    return ["task=classification", f"model.name={encoder()}", "adapter=none", "dataset.train=labels/*", *COLUMNS, *more]


def margin(row):
    second, first = sorted(row["probabilities"].values())[-2:]
    return first - second


def test_rows_are_new_distinct_and_unsure_with_a_random_share():
    train(*classifier("dataset.dev_share=0"))
    succeed("suggest", "run=run", "input=pool.txt", "output=next.jsonl", "k=10", "random_share=0.2")
    rows, model, texts = read_rows("next.jsonl"), nlpexp.load("run"), [row["text"] for row in POOL]
    assert len({row["text"] for row in rows} & set(texts)) == len(rows) == 10
    assert [row["suggested_as"] for row in rows].count("random") == 2
    assert [row["label"] for row in rows] == [row["label"] for row in model.predict([row["text"] for row in rows])]
    unsure = [margin(row) for row in rows if row["suggested_as"] == "unsure"]
    assert np.mean(unsure) < np.mean(list(map(margin, model.predict(texts))))
    assert model.suggest(Path("pool.txt"), 10, random_share=0.2) == rows
    assert len(model.suggest(texts)) == len(texts)
    assert "has a label already" in refusal("suggest", "run=run", "input=labels/first.jsonl", "output=none.jsonl")
    assert "should end in" in refusal("suggest", "run=run", "input=pool.txt", "output=next.conll")


def label_studio_export(file):
    tasks = json.loads(Path(file).read_text())
    return json.dumps([{"id": n, "data": x["data"], "annotations": x["predictions"]} for n, x in enumerate(tasks)])


@pytest.mark.parametrize(
    ("file", "layout"),
    [
        ("next.csv", "rows"),
        pytest.param("next.jsonl", "doccano", marks=pytest.mark.exhaustive),
        pytest.param("next.json", "label_studio", marks=pytest.mark.exhaustive),
    ],
)
def test_what_comes_back_trains_and_only_its_random_rows_are_scored(file, layout):
    train(*classifier("dataset.dev_share=0"))
    output = f"labels/{file}"
    succeed("suggest", "run=run", "input=pool.txt", f"output={output}", "k=20", f"layout={layout}")
    if layout == "label_studio":
        write(output, label_studio_export(output))
    run = train(*classifier("run_dir=second", "trainer.max_steps=1"))
    assert run.report["splits"]["train"]["examples"] == 8 + 20
    assert len(run.predictions("dev")) == 8 + 2


def test_unsure_rows_are_held_out_on_request():
    write("train.jsonl", [row | {"suggested_as": "unsure"} for row in POOL])
    overrides = ["task=classification", "dataset.train=train.jsonl", "dataset.folds=2", "dataset.fold=0"]
    assert "dataset.hold_out_unsure=true" in refusal("check", f"model.name={encoder()}", *overrides)
    assert check(*overrides, "dataset.hold_out_unsure=true")["splits"]["dev"]["examples"] == 30


@pytest.mark.exhaustive
def test_tagger_suggests_a_table_that_trains():
    write("labels/first.conll", (SAMPLES / "tagging/train.txt").read_text())
    overrides = ["task=tagging", "dataset.train=labels/*", "dataset.dev_share=0"]
    before = train(*overrides).report["splits"]["train"]["examples"]
    write("pool.txt", "".join(f"{row['text']}\n" for row in POOL))
    succeed("suggest", "run=run", "input=pool.txt", "output=labels/next.csv", "k=5")
    with Path("labels/next.csv").open(newline="") as file:
        assert {"text", "tags", "suggested_as"} <= next(csv.DictReader(file)).keys()
    assert check(*overrides, "run_dir=second")["splits"]["train"]["examples"] == before + 5


def test_near_copy_of_a_chosen_text_waits():
    texts = ["where is my parcel", "where is my parcel now", "cancel this order"]
    assert varied(np.array([0.9, 0.89, 0.7]), texts.__getitem__, 3).tolist() == [0, 2, 1]


def test_random_share_is_as_hard_as_the_pool_in_every_round():
    texts, is_hard = [f"text {n}" for n in range(2000)], np.arange(2000) % 2
    left, drawn = np.arange(2000), []
    for _ in range(5):
        places, is_random = choose(
            [texts[at] for at in left], is_hard[left] * 0.9 + 0.05, Wish(k=200, random_share=0.3)
        )
        drawn += is_hard[left[places[is_random]]].tolist()
        left = np.delete(left, places)
    assert len(drawn) == 300
    assert np.mean(drawn[-120:]) == pytest.approx(0.5, abs=0.1)


def test_sample_of_a_stream_follows_the_texts_and_not_their_order():
    texts, options = [f"text {n}" for n in range(25_000)], {"size": 30, "seed": 0, "barred": np.empty(0, np.uint64)}
    drawn = Drawn.among(texts, str, **options)
    assert (drawn.read, len(set(drawn.items))) == (25_000, 30)
    assert Drawn.among([*texts[::-1], *drawn.items], str, **options).items == drawn.items
