import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import nlpexp
from nlpexp.errors import RunError
from tests.support.commands import read_rows, refusal, short, train, write
from tests.support.tiny import tiny


def reproduces(run, **options):
    return nlpexp.load(run.folder, **options).predict(read_rows(run.folder / "dev_rows.jsonl")) == run.predictions(
        "dev"
    )


def edit_manifest(change):
    manifest = json.loads(Path("run/model/nlpexp.json").read_text())
    change(manifest)
    write("run/model/nlpexp.json", json.dumps(manifest))


def test_missing_tensor_is_an_error():
    weights = train("task.head=linear").weights
    del weights["backbone.model.classifier.bias"]
    save_file(weights, "smaller")
    Path("smaller").replace("run/model/weights.safetensors")
    with pytest.raises(RunError, match=r"classifier\.bias is absent"):
        nlpexp.load("run")


def test_base_model_may_move_but_not_change():
    run = train("model.name=" + str(shutil.copytree(tiny(), "base")))
    Path("base").rename("elsewhere")
    with pytest.raises(RunError, match="base="):
        nlpexp.load("run")
    assert reproduces(run, base="elsewhere")
    with pytest.raises(RunError, match="is not the model"):
        nlpexp.load("run", base=tiny(seed=1))


def test_fully_tuned_model_needs_no_base():
    run = train("model.name=" + str(shutil.copytree(tiny(), "base")), "adapter=full")
    shutil.rmtree("base")
    assert reproduces(run)


def test_prefix_mlp_is_folded_away():
    run = train("adapter=prefix", "adapter.mlp=8", "trainer.max_steps=4")
    assert list(run.weights) == ["backbone.prefix.rows"]
    assert run.history[-1]["dev"]["accuracy"] == run.metrics["dev"]["accuracy"]


def test_adalora_prunes_to_its_budget():
    run = train(
        "adapter=adalora",
        "adapter.rank=2",
        "adapter.targets=[query,value]",
        "trainer.max_steps=12",
        "trainer.select=last",
    )
    assert sum(int(x.count_nonzero()) for name, x in run.weights.items() if "lora_E" in name) == 2 * 4
    assert all(row["penalty"] > 0 for row in run.column("terms"))


def test_newer_format_is_refused():
    train()
    edit_manifest(lambda manifest: manifest.update(format_version=99))
    with pytest.raises(RunError, match="Upgrade nlpexp"):
        nlpexp.load("run")


@pytest.mark.parametrize("name", ["brought_along.Task", "subprocess.Popen"])
def test_loading_runs_no_code_from_the_folder(name, monkeypatch):
    train()
    write("run/brought_along.py", "open('ran', 'w')")
    monkeypatch.syspath_prepend("run")
    edit_manifest(lambda manifest: manifest["task"].update({"class": name, "settings": {"args": ["touch", "ran"]}}))
    with pytest.raises(RunError):
        nlpexp.load("run")
    assert not Path("ran").exists()


class _Touch:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


def test_pickled_base_model_runs_no_code():
    shutil.copytree(tiny(), "base")
    torch.save(load_file("base/model.safetensors") | {"more": _Touch()}, "base/pytorch_model.bin")
    Path("base/model.safetensors").unlink()
    assert "cannot be loaded" in refusal("train", *short("model.name=base"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(("value", "message"), [(torch.nan, "has diverged"), (1e30, "output is not finite")])
def test_diverged_model_is_refused_and_gives_no_nan(value, message):
    weights = {name: torch.full_like(weight, value) for name, weight in train().weights.items()}
    Path("run/model/weights.safetensors").unlink()
    save_file(weights, "run/model/weights.safetensors")
    assert message in refusal("predict", "run=run", "input=run/dev_rows.jsonl", "output=o.jsonl")
    assert not Path("o.jsonl").exists()
