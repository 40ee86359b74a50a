"""`adapter.layers`, and the cache of what lies below."""

import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers.modeling_layers import GradientCheckpointingLayer

import nlpexp
from nlpexp.models import output_store
from nlpexp.models.lower_layers import LowerLayers
from nlpexp.training.loop import Loop
from tests.support.cases import CASES, first_quick
from tests.support.commands import refusal, train
from tests.support.tiny import tiny

TOP = ("adapter.layers=1", "cache_dir=cache")
EPOCHS = CASES["tagging"].overrides(*TOP, "dataset.limit=16", "trainer.batch_size=4", "trainer.max_steps=12")


CACHED = [("tagging", "roberta"), ("classification", "bert"), ("notes", "bert")]
CACHED += [("tagging", "modernbert"), ("tagging", "electra")]


def weights(run):
    return load_file(f"{run}/model/weights.safetensors")


def losses(run):
    return [row["loss"] for row in nlpexp.Run(run).history if "lr" in row]


def files():
    return list(Path("cache/layers").glob("*.safetensors"))


@pytest.fixture
def passes(monkeypatch):
    """For each time that the lower layers really run: whether with dropout, and whether their output has a graph."""
    found, make = [], LowerLayers.__init__

    def note(module, _, output):
        if output.shape[1] > 1:  # not the probe
            found.append((module.training, output.requires_grad))

    def watched(self, *given):
        make(self, *given)
        first = next(part for part in self.layers[0].modules() if isinstance(part, torch.nn.Linear))
        first.register_forward_hook(note)

    monkeypatch.setattr(LowerLayers, "__init__", watched)
    return found


@pytest.mark.parametrize("adapter", first_quick(["lora", "prefix", "full", "dora", "adalora", "ia3", "bottleneck"], 3))
def test_only_the_top_trains_and_nothing_runs_backward_below(adapter, passes):
    train(*EPOCHS, f"adapter={adapter}", "trainer.layer_cache_gb=0")
    assert set(passes) == {(False, False)} and not files()
    assert not any(".0." in name.replace("prefix", "") for name in weights("run") if "layer" in name)
    if adapter == "prefix":
        assert nlpexp.load("run").model.backbone.prefix().shape[0] == 1


def train_ten(task, name, *more):
    fast = f"model.fast_paths={name == 'fast'}"
    train(*CASES[task].overrides(*TOP, "trainer.max_steps=10", "model.dropout=0", fast, f"run_dir={name}", *more))


@pytest.mark.parametrize(("task", "family"), first_quick(CACHED, 2))
def test_the_cache_saves_passes_and_changes_only_rounding(task, family, passes):
    settings = (f"model.name={tiny(family)}", "dataset.limit=16")
    train_ten(task, "plain", *settings)
    without = len(passes)
    assert not files()
    passes.clear()
    train_ten(task, "fast", *settings)
    assert files() and len(passes) < without
    assert losses("fast") == pytest.approx(losses("plain"), abs=1e-4)


@pytest.mark.parametrize(
    ("task", "family"), first_quick([("notes", "llama"), ("notes", "gpt2"), ("knowledge", "bert"), ("speech", None)], 0)
)
def test_nothing_is_kept_where_the_layers_input_changes(task, family):
    """By an added token that trains, by the infusion, and by time masks."""
    for name in ("plain", "fast"):
        train_ten(task, name, f"model.name={tiny(family) if family else CASES[task].model()}")
    assert not files()
    assert losses("fast") == pytest.approx(losses("plain"), abs=1e-4)


def test_later_epochs_and_runs_compute_nothing_below_and_predict_writes_nothing(passes):
    train(*EPOCHS, "run_dir=first")
    assert len(passes) == 4 + 2  # the first epoch's updates, dev and test
    passes.clear()
    train(*EPOCHS, "optimizer.lr=0.01")
    assert not passes
    before = files()
    nlpexp.load("run").predict(["Something private"])
    assert len(passes) == 1 and files() == before


@pytest.mark.parametrize("fate", first_quick(["removed", "damaged", "kept"], 2))
def test_a_resumed_run_has_the_same_bits_whatever_became_of_the_cache(fate, monkeypatch):
    train(*EPOCHS, "run_dir=whole")
    shutil.rmtree("cache/layers")
    update = Loop._update

    def breaking(loop):
        if loop.progress.step == 6:
            raise KeyboardInterrupt
        update(loop)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Loop, "_update", breaking)
        nlpexp.train(*EPOCHS, "trainer.checkpoint_every=5", "run_dir=run")
    for file in files():
        {"removed": file.unlink, "damaged": lambda file=file: file.write_bytes(b"cut"), "kept": file.stat}[fate]()
    train(*EPOCHS)
    assert all(torch.equal(weight, weights("whole")[name]) for name, weight in weights("run").items())


def test_the_budget_holds_and_spares_other_files():
    Path("cache/layers").mkdir(parents=True)
    Path("cache/layers/mine.safetensors").write_text("mine")
    for seed in (1, 2):
        train(*EPOCHS, f"trainer.layer_cache_gb={40_000 / 2**30}", f"seed={seed}", f"run_dir={seed}")
        assert 0 < sum(file.stat().st_size for file in Path("cache/layers").glob(output_store.FILES)) <= 41_000
    assert Path("cache/layers/mine.safetensors").read_text() == "mine"


def test_a_cache_that_cannot_be_written_is_given_up():
    Path("cache").mkdir()
    Path("cache/layers").write_text("in the way")
    train(*EPOCHS)
    assert Path("run/run.log").read_text().count("Going on without the cache") == 2  # in training, and in scoring


def test_too_many_layers_are_refused():
    assert "has 2 layers" in refusal("check", *EPOCHS, "adapter.layers=3")


@pytest.mark.parametrize("more", first_quick(["task.head=linear", "trainer.eval_every=2"], 2))
def test_dev_runs_once_for_each_evaluation_and_once_on_the_saved_model(more, monkeypatch):
    rows = []
    monkeypatch.setattr(
        GradientCheckpointingLayer,
        "__call__",
        lambda layer, *given, **keys: rows.append(layer.training) or torch.nn.Module.__call__(layer, *given, **keys),
    )
    run = train(*CASES["tagging"].overrides("trainer.max_steps=4", "trainer.select=last", "dataset.test=null", more))
    evaluations = [row for row in nlpexp.Run("run").history if "dev" in row]
    assert rows[rows.index(True) :].count(False) == 2 * (len(evaluations) + 1)  # two layers, and dev is one batch
    assert evaluations[-1]["dev"]["f1"] == run.metrics["dev"]["f1"]
