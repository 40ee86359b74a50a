import shutil
from pathlib import Path

import pytest
import torch

from tests.support.cases import CASES, first_quick
from tests.support.commands import Run, refusal, succeed, train, write
from tests.support.tiny import SAMPLES, as_sentence_encoder, tiny, tiny_ctc


def go_on(*overrides, steps=0):
    """Only the data is named: the task, the model and the adapter come from the run."""
    return Run("next", succeed("train", "init_from=run", f"trainer.max_steps={steps}", "run_dir=next", *overrides))


@pytest.mark.parametrize("task", first_quick(CASES, 2))
def test_before_any_update_it_is_the_earlier_run(task):
    first = train(*CASES[task].overrides("adapter.rank=3", "optimizer.lr=1e-2", "baselines=false"))
    second = go_on("baselines=false")
    torch.testing.assert_close(second.weights, first.weights, atol=0, rtol=0)
    assert second.predictions() == first.predictions()


def labelled(name, labels):
    rows = [{"text": f"{label} {label} {n}", "label": label} for label in labels for n in range(6)]
    return ["dataset=files", *(f"dataset.{split}={write(name, rows)}" for split in ("train", "test"))]


@pytest.mark.parametrize("head", first_quick(["task.pooling=head", "model.name=encoder", "task.head=label_words"]))
def test_new_labels_are_added_and_old_ones_kept(head):
    as_sentence_encoder(tiny("bert"))
    first = train("task=classification", head, *labelled("old.jsonl", ["good", "bad"]))
    second = go_on(*labelled("new.jsonl", ["Oslo", "good"]), "optimizer.lr=0", steps=1)
    states = [run.json("model/nlpexp.json")["task"]["state"] for run in (first, second)]
    assert second.report["labels"] == states[1]["labels"] == ["bad", "good", "Oslo"]
    assert "Oslo are added" in second.result.err and "bad are kept" in second.result.err
    for name, weight in first.weights.items():
        assert torch.equal(second.weights[name][: len(weight)], weight)
    if words := states[0]["label_words"]:
        assert words.items() < states[1]["label_words"].items()
    else:
        assert second.metrics["test"]["recall/Oslo"] == 1


def test_a_tagger_keeps_its_types():
    first = train("task.head=linear")
    rows = [{"tokens": ["good", "day"], "tags": ["B-AAA", "O"]}] * 4
    second = go_on("dataset=files", f"dataset.train={write('new.jsonl', rows)}")
    old, new = (run.json("model/nlpexp.json")["task"]["state"]["labels"] for run in (first, second))
    assert new == [*old, "B-AAA"]
    assert all(torch.equal(second.weights[name][: len(own)], own) for name, own in first.weights.items())


@pytest.mark.exhaustive
def test_a_recogniser_gains_letters():
    first = train("task=speech", f"model.name={tiny_ctc(head=False)}", "baselines=false")
    rows = [{"audio": str(SAMPLES / "speech/clips/train-01.ogg"), "text": "ä"}]
    second = go_on("dataset=files", f"dataset.train={write('new.jsonl', rows)}")
    assert second.report["labels"] == [*first.report["labels"], "ä"]
    assert all(torch.equal(second.weights[name][: len(own)], own) for name, own in first.weights.items())


@pytest.mark.exhaustive
def test_entities_keep_their_vectors_in_another_graph():
    first = train(*CASES["knowledge"].overrides())
    triples = "aa\taaa\tab\n" + (SAMPLES / "knowledge/triples.tsv").read_text()
    files = [
        f"dataset.train={SAMPLES}/knowledge/train.txt",
        f"dataset.triples={write('t.tsv', triples)}",
        "dataset.header=false",
    ]
    second = go_on("dataset=files", *files)
    name = "backbone.infusion.entities.weight"
    old, new = (
        dict(zip(r.json("model/base/knowledge.json")["entities"], r.weights[name], strict=True))
        for r in (first, second)
    )
    assert "aa" in new and len(shared := old.keys() & new.keys()) > 20
    assert all(torch.equal(old[entity], new[entity]) for entity in shared)


def test_what_cannot_go_on_is_refused():
    train()
    for override, words in (
        ("adapter=prefix", "has adapter=lora"),
        ("adapter.rank=2", "Drop adapter.rank"),
        ("task.head=linear", "another kind of head"),
        (f"model.name={tiny(seed=1)}", "other frozen weights"),
        ("run_dir=run", "holds another run"),
        ("init_from=nowhere", "not the folder of a finished run"),
    ):
        assert words in refusal("train", "init_from=run", "trainer.max_steps=1", override)
    go_on()
    shutil.rmtree("run")
    train("seed=1")
    assert "init_from data has changed" in refusal("train", "init_from=run", "trainer.max_steps=0", "run_dir=next")
    config = Path("run/config.yaml")
    config.write_text(config.read_text().replace("config_overrides: {}", "config_overrides: {_target_: os.getcwd}"))
    assert "name a class to build" in refusal("train", "init_from=run")
