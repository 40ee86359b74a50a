"""What is kept on disk is used only for the weights and the precision that made it."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpexp
from nlpexp.errors import RunError
from nlpexp.models.output_store import OutputStore
from tests.support.cases import CASES
from tests.support.commands import train
from tests.support.tiny import tiny

WORDS = "bert.embeddings.word_embeddings.weight"
TOP = CASES["classification"].overrides("adapter.layers=1", "task.pooling=mean", "trainer.select=last")


def changed_model(change):
    shutil.copytree(tiny("bert"), "changed")
    change(weights := load_file(f"{tiny('bert')}/model.safetensors"))
    save_file(weights, "changed/model.safetensors")
    return "changed"


def swap_layers(weights):
    first, second = (f"bert.encoder.layer.{number}.output.dense.weight" for number in (0, 1))
    weights[first], weights[second] = weights[second], weights[first]


def reorder_rows(weights):
    weights[WORDS] = weights[WORDS].flip(0)


@pytest.mark.parametrize("change", [lambda weights: weights[WORDS][7, 3].add_(1e-3), swap_layers])
def test_any_change_of_the_base_is_refused(change):
    train(*CASES["classification"].overrides("trainer.max_steps=0"))
    assert nlpexp.load("run", base=shutil.copytree(tiny("bert"), "moved"))
    with pytest.raises(RunError, match="is not the model"):
        nlpexp.load("run", base=changed_model(change))


@pytest.mark.parametrize("before", ["precision", "order"])
@pytest.mark.exhaustive
def test_earlier_runs_leave_nothing_that_changes_a_result(before):
    other = "trainer.precision=bf16" if before == "precision" else f"model.name={changed_model(reorder_rows)}"
    train(*TOP, "cache_dir=used", "run_dir=other", other)
    used, empty = (
        train(*TOP, "trainer.precision=fp32", f"cache_dir={name}", f"run_dir=run-{name}") for name in ("used", "empty")
    )
    assert all(torch.equal(weight, empty.weights[name]) for name, weight in used.weights.items())


def test_damaged_rows_are_computed_again():
    store, key, output = OutputStore(Path("store"), 1, "its size"), "a" * 32, torch.rand(64, 256)
    store.get(key, lambda: output)
    [file] = Path("store").iterdir()
    data = file.read_bytes()
    file.write_bytes(data[:-4096] + bytes(4096))
    assert torch.equal(store.read(key, slice(3, 9)), output[3:9]) and store.read(key, slice(58, 62)) is None
    assert torch.equal(store.get(key, lambda: output), output) and file.read_bytes() == data
    file.rename(file.with_stem("b" * 32))
    assert store.read("b" * 32) is None
