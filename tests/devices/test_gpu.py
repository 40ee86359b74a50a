"""`make gpu-check`, and what else only a GPU shows."""

import sys
from pathlib import Path

import pytest

import nlpexp
from experiments.gpu.models import TASKS
from experiments.gpu.runs import SINGLE, Failed, compare
from experiments.gpu.trials import ENGINES
from tests.support.cases import CASES
from tests.support.commands import train, write
from tests.support.processes import ROOT, Program


def gpu_check(*subjects, status=0):
    only = [f"--only={subject}" for subject in subjects]
    with Program(sys.executable, "-m", "experiments.gpu", *only, PYTHONPATH=str(ROOT)) as program:
        return program.finish(status)


@pytest.mark.exhaustive
@pytest.mark.parametrize("subject", [*TASKS, "zero3", "timing"])
def test_check_without_a_gpu_says_so_first(subject):
    assert gpu_check(subject).startswith("NO GPU IS VISIBLE")
    report = Path("gpu-check.md").read_text()
    assert report.count("| passed |") + report.count("| timed |") == {"zero3": 1, "timing": 4}.get(subject, 6)


@pytest.mark.parametrize(("loss", "norm"), [(1.01, 2.0), (1.0, 2.1), (1.0, None)])
def test_check_fails_a_run_that_differs(loss, norm):
    write("a/history.jsonl", [{"lr": 1, "loss": 1.0, "grad_norm": 2.0}])
    write("b/history.jsonl", [{"lr": 1, "loss": loss, "grad_norm": norm}])
    assert compare(Path("a"), Path("a"), SINGLE)
    with pytest.raises(Failed):
        compare(Path("b"), Path("a"), SINGLE)


@pytest.mark.gpu
@pytest.mark.parametrize("subject", [*TASKS, *ENGINES])
def test_check_passes_on_the_gpu(subject):
    assert "0 failed" in gpu_check(subject)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("task", "adapter"), [(task, adapter) for task, case in CASES.items() for adapter in case.adapters]
)
def test_gpu_follows_the_cpu(task, adapter):
    keys = CASES[task].overrides(f"adapter={adapter}", "model.dropout=0", "trainer.precision=fp32")
    run, expected = train(*keys), train(*keys, "launcher.device=cpu", "run_dir=cpu")
    assert run.json("model/nlpexp.json")["trained_in"]["device"] == "cuda"
    assert run.column("loss") == pytest.approx(expected.column("loss"), rel=SINGLE.loss)


@pytest.mark.gpu
@pytest.mark.parametrize("bits", [4, 8])
def test_quantized_run_trains_and_loads(bits):
    pytest.importorskip("bitsandbytes")
    run, plain = train(f"model.load_in_bits={bits}", "model.dropout=0"), train("run_dir=plain", "model.dropout=0")
    assert run.column("loss") == pytest.approx(plain.column("loss"), rel=0.3)
    assert nlpexp.load("run").predict(["Oslo sleeps"])[0]["tags"]
