"""The benchmark's peers must train on what nlpexp trains on, or its ratios mean nothing."""

from dataclasses import replace

import pytest
import torch

from experiments.speed import bench, peers
from experiments.speed.bench import WORKS
from experiments.speed.to_score import RACES, Race
from nlpexp.config.compose import compose
from nlpexp.config.stored import resolve
from nlpexp.inference.assembly import assemble, load_backbone
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.shapes import BatchRng
from tests.support.cases import CASES
from tests.support.commands import write
from tests.support.processes import ROOT
from tests.support.tiny import tiny


@pytest.mark.parametrize("name", WORKS)
def test_works_compose(name):
    assert compose(WORKS[name].overrides.split())["task"]


@pytest.mark.parametrize(
    ("task", "more"),
    [
        ("tagging", ["task.head=linear", "task.boundaries=learned"]),
        ("classification", ["task.head_start=random"]),
        ("tagging", ["task.objective=vocabulary"]),
    ],
)
def test_peer_has_the_same_loss_and_trains_as_many_weights(task, more):
    words = ["task.label_words=" + write("w.json", '{"PER": "Q", "LOC": "Z", "ORG": "X"}')] * (
        "vocabulary" in str(more)
    )
    prepared, indices = (
        prepare(resolve(CASES[task].overrides("model.dropout=0", f"model.name={tiny()}", *more, *words))),
        [0, 1, 2],
    )
    examples = prepared.splits["train"].examples.take(indices)
    torch.manual_seed(0)
    own = assemble(prepared.task, prepared.adapter, load_backbone(prepared.task))
    torch.manual_seed(0)
    peer = peers._model(prepared)
    batch = prepared.task.collate(examples, BatchRng(0, 0, 1, indices))
    padded = peers._collator(prepared.task)([peers._features(prepared.task, example, 0) for example in examples])
    [(term, total)] = own.losses(**batch.inputs).items()
    torch.testing.assert_close(peer(**padded).loss, total / batch.counts[term])
    sizes = [sum(weight.numel() for weight in model.parameters() if weight.requires_grad) for model in (own, peer)]
    assert sizes[0] == sizes[1]


def test_grouped_batches_pad_less_and_stand_for_the_epoch():
    prepared = prepare(resolve(CASES["tagging"].overrides("trainer.batch_size=4")))
    lengths = prepared.splits["train"].examples.lengths
    timed = lengths[peers.grouped_batches(prepared, 3, 4)[1:]]
    assert timed.mean() == pytest.approx(lengths.mean(), rel=0.1)
    assert timed.max(1).mean() / timed.mean() < 1.1 < lengths[:48].reshape(12, 4).max(1).mean() / lengths[:48].mean()


def test_a_ratio_is_the_median_over_rounds_of_the_time_for_a_token():
    def turn(seconds, units, megabytes=1000):
        return {"seconds": seconds, "units": units, "megabytes": megabytes}

    rounds = [{"own": turn(1, 10), "peer": turn(seconds, 20, 3000)} for seconds in (4, 18, 6)]
    [row] = bench.rows("work", bench.Work("", 2, {"other": ("own", "peer")}), {"other": rounds})
    assert row == "| work | 0.500 | other | 3.00 | 2.00 to 9.00 | 1,000 / 3,000 |"


@pytest.mark.exhaustive
@pytest.mark.parametrize("task", CASES)
def test_variants_take_turns_on_the_same_tokens(task, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    more = {
        "tagging": ["task.head=linear"],
        "notes": ["dataset=files", "dataset.train=sample://notes/notes.tsv", "task.own_pairs=false"],
    }
    overrides = CASES[task].overrides("trainer.batch_size=4", *more.get(task, []))
    rows = WORKS["tagging"].rows
    if task != "tagging":  # a row costs two new interpreters
        rows = {"Trainer": rows["Trainer"]}
    measured = bench.measure(bench.Work("", 2, rows), 2, overrides)
    assert {peer: len(rounds) for peer, rounds in measured.items()} == dict.fromkeys(rows, 2)
    for turns in (*measured["Trainer"], *measured.get("the limit", ())):
        own, peer = turns.values()
        assert own["units"] == peer["units"] > 0
        assert all(0 < turn["seconds"] < 60 for turn in turns.values())


def test_a_side_trains_longer_until_one_rate_reaches_the_score():
    def side(updates, seed, rates):
        return [updates / 1000 * (rate == 2e-3) for rate in rates]

    assert Race("", "", "f1", 0.3, 100, "").tune(side)[1:] == (400, 2e-3, 0.4)
    with pytest.raises(SystemExit, match="does not reach f1 2"):
        Race("", "", "f1", 2, 100, "").tune(side)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", RACES)
def test_both_sides_of_a_race_learn_from_the_raw_files(name, monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("NLPEXP_DATA", str(tmp_path))
    for split in ("train", "dev"):
        write(f"conll2003/{split}.txt", "-DOCSTART- O\n\n" + "good B-PER\nbad O\n\nbad O\ngood B-PER\n\n" * 16)
        write(f"sst2/{split}.tsv", "label\tsentence\n" + "0\tbad\n1\tgood good\n" * 16)
    for side in replace(RACES[name], own="").sides([f"model.name={tiny()}"]):
        [trained] = side(60, 0, [2e-2])
        assert trained == 1
