"""The benchmark's peers must train on what nlpexp trains on, or its ratios mean nothing."""

import pytest
import torch

from experiments.speed import measure, peers
from experiments.speed.bench import WORKS
from nlpexp.runs.assembly import assemble, load_backbone
from nlpexp.runs.config import compose
from nlpexp.runs.preparation import prepare
from nlpexp.tasks.base import Draws
from tests.support.cases import CASES
from tests.support.commands import write
from tests.support.tiny import tiny


@pytest.mark.parametrize("name", WORKS)
def test_works_compose(name):
    assert compose(WORKS[name].overrides.split())["task"]


@pytest.mark.parametrize(
    ("task", "more"),
    [("tagging", ["task.head=linear"]), ("classification", []), ("tagging", ["task.objective=vocabulary"])],
)
def test_peer_has_the_same_loss_and_trains_as_many_weights(task, more):
    words = ["task.label_words=" + write("w.json", '{"PER": "Q", "LOC": "Z", "ORG": "X"}')] * (
        "vocabulary" in str(more)
    )
    prepared, indices = (
        prepare(compose(CASES[task].overrides("model.dropout=0", f"model.name={tiny()}", *more, *words))),
        [0, 1, 2],
    )
    examples = prepared.splits["train"].examples.take(indices)
    torch.manual_seed(0)
    own = assemble(prepared.task, prepared.adapter, load_backbone(prepared.task))
    torch.manual_seed(0)
    peer = peers._model(prepared)
    batch = prepared.task.collate(examples, Draws(0, 0, 1, indices))
    padded = peers._collator(prepared.task)([peers._features(prepared.task, example, 0) for example in examples])
    [(term, total)] = own.losses(**batch.inputs).items()
    torch.testing.assert_close(peer(**padded).loss, total / batch.counts[term])
    sizes = [sum(weight.numel() for weight in model.parameters() if weight.requires_grad) for model in (own, peer)]
    assert sizes[0] == sizes[1]


@pytest.mark.exhaustive
@pytest.mark.parametrize("variant", ["nlpexp", "trainer", "grouped", "limit"])
@pytest.mark.parametrize("task", CASES)
def test_each_variant_times_its_updates(task, variant):
    more = {"tagging": ["task.head=linear"], "notes": ["dataset=files", "dataset.train=sample://notes/notes.tsv"]}
    overrides = CASES[task].overrides("trainer.batch_size=4", *more.get(task, []))
    assert 0 < measure.time_training(variant, 2, overrides) < 60
