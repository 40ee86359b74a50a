"""Half precision under every engine, and a saved run in the precision that it was trained in."""

import json
import signal
from functools import cache

import pytest
import torch

import nlpexp
from nlpexp.errors import Stopped
from nlpexp.training import precision as choice
from nlpexp.training.engines.loss_scale import START
from nlpexp.training.loop import Loop
from tests.support.cases import CASES, first_quick, pairwise
from tests.support.commands import Run, command, read_rows, refusal, short, succeed, train, write
from tests.support.dividing import divided, settings
from tests.support.processes import Signal, forked
from tests.support.tiny import SAMPLES, SCRATCH

TEST = SAMPLES / "tagging/test.txt"


def half(precision, adapter):
    return settings("tagging", adapter, f"trainer.precision={precision}", "optimizer.lr=1e-4", "trainer.max_steps=9")


@cache
def alone(precision, adapter):
    return train(*half(precision, adapter), f"run_dir={SCRATCH}/half/{precision}-{adapter}")


QUICK = [("fp16", "lora", "zero2"), ("fp16", "lora", "zero3")]
ENGINES = ["ddp2", "fsdp", "zero1", "zero2", "zero3"]


@pytest.mark.parametrize(
    ("precision", "adapter", "launcher"),
    pairwise(["fp16", "bf16"], ["lora", "full"], ENGINES, including=QUICK),
)
@pytest.mark.exhaustive
def test_every_engine_follows_local(precision, adapter, launcher):
    result = divided(launcher, *half(precision, adapter))
    expected, run = alone(precision, adapter), Run("run")
    assert run.column("loss") == pytest.approx(expected.column("loss"), rel=0.02)
    assert run.column("grad_norm") == [norm and pytest.approx(norm, rel=0.1) for norm in expected.column("grad_norm")]
    assert result.err.count("is skipped") == run.column("grad_norm").count(None) < 5


@pytest.mark.parametrize("launcher", first_quick(["fsdp", "zero3"], 0))
def test_head_starts_from_features_in_bf16_when_sharded(launcher):
    keys = settings("classification", "lora", "trainer.precision=bf16", "task.head_start=features")
    expected = train(*keys, "run_dir=alone")
    assert "The head starts from" in divided(launcher, *keys).err
    assert Run("run").column("loss")[0] == pytest.approx(expected.column("loss")[0], rel=0.02, abs=0.01)


def test_run_resumed_in_fp16_starts_with_a_sound_scale(monkeypatch):
    keys = short("trainer.max_steps=4", "trainer.checkpoint_every=2", "optimizer.lr=1e-5")
    assert forked("train", *keys, before=Signal("step-000004")).status
    monkeypatch.setattr(
        "nlpexp.runs.training._precision", lambda *_, **__: torch.float16
    )  # as `auto` is on an older card
    assert "step-000002" in succeed("train", *keys).err
    [state] = Run("run").folder.glob("checkpoints/step-000004/*.json")
    assert json.loads(state.read_text())["progress"]["engine"]["scale"] >= START / 4


def matrix_types(predictor):
    return {
        layer.weight.dtype for name, layer in predictor.model.named_modules() if name.endswith("intermediate.dense")
    }


@pytest.fixture
def processor(monkeypatch):
    """Sets whether the processor has bf16 instructions. Tiny models count as wide."""
    monkeypatch.setattr(choice, "LEAST_WIDTH", 32)
    others = dict(torch.cpu.get_capabilities()) | {"amx_bf16": False}
    return lambda has: monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: others | {"avx512_bf16": has})


@pytest.mark.parametrize("task", first_quick(CASES))
def test_auto_follows_the_processor(task, processor):
    processor(True)
    assert "in bf16" in train(*CASES[task].overrides()).result.err
    assert nlpexp.load("run").saved.dtype("auto", torch.device("cpu")) == torch.bfloat16
    processor(False)
    assert torch.bfloat16 not in {weight.dtype for weight in nlpexp.load("run").model.parameters()}


def test_auto_spares_narrow_models_and_runs_that_chose(processor, monkeypatch):
    processor(True)
    assert matrix_types(nlpexp.load(train("trainer.precision=fp32", "run_dir=chosen").folder)) == {torch.float32}
    monkeypatch.setattr(choice, "LEAST_WIDTH", 33)
    assert "in fp32" in train().result.err


@pytest.mark.parametrize("began_with_bf16", [True, False])
@pytest.mark.exhaustive
def test_resumed_run_keeps_its_precision(began_with_bf16, processor, monkeypatch):
    keys = ("trainer.max_steps=4", "trainer.checkpoint_every=2")
    processor(began_with_bf16)
    unbroken, update = train(*keys, "run_dir=unbroken"), Loop._update

    def stop_halfway(loop):
        if loop.progress.step == 2:
            raise Stopped(signal.SIGTERM)
        update(loop)

    with monkeypatch.context() as patch:
        patch.setattr(Loop, "_update", stop_halfway)
        assert command("train", *short(*keys)).status
    processor(not began_with_bf16)
    run = train(*keys)
    assert run.column("loss") == unbroken.column("loss")
    assert ("which this processor lacks" in run.result.err) == began_with_bf16


def test_saved_run_is_held_as_it_was_trained_unless_told():
    run = alone("bf16", "lora")
    assert matrix_types(nlpexp.load(run.folder)) == {torch.bfloat16}
    assert matrix_types(nlpexp.load(run.folder, precision="fp32")) == {torch.float32}
    assert matrix_types(nlpexp.load_many({"a": run.folder}, precision="fp16")["a"]) == {torch.float16}
    assert json.loads(succeed("evaluate", f"run={run.folder}", f"input={TEST}").out) == run.metrics["test"]
    for precision in ("bf16", "fp32"):
        succeed(
            "predict",
            f"run={run.folder}",
            f"input={TEST}",
            f"output={precision}.jsonl",
            f"precision={precision}",
            "task.span_bonus=9",
        )
    assert read_rows("bf16.jsonl") != read_rows("fp32.jsonl")
    with pytest.raises(nlpexp.UserError, match="precision=half"):
        nlpexp.load(run.folder, precision="half")
    assert "precision" in refusal("serve", f"runs=[{run.folder}]", "precision=half")


@pytest.mark.parametrize("task", ["tagging", "notes"])
@pytest.mark.exhaustive
def test_sharded_prediction_is_the_plain_one(task):
    train(*CASES[task].overrides("optimizer.lr=1e-2"))
    rows = [{"text": "Oslo " * size} if task == "tagging" else {"title": "Rye " * size} for size in (1, 9, 3, 20, 5)]
    keys = ("predict", "run=run", "input=" + write("a.jsonl", rows), "max_tokens=30")
    result = forked(*keys, "output=sharded.jsonl", "engine=fsdp", "nproc=2", nproc=2)
    assert result.status == 0, result.err
    succeed(*keys, "output=whole.jsonl")
    found, expected = ([row["tags"] for row in read_rows(f"{name}.jsonl")] for name in ("sharded", "whole"))
    assert found == expected
