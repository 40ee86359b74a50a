"""What differs from host to host: the network, the libraries, the system, and torch's choice of kernels."""

import sys
from pathlib import Path

import pytest
import torch
import transformers

import nlpexp
from nlpexp.inference.export.onnx import OnnxModel
from nlpexp.runs import installation
from nlpexp.tasks.tagging.models import Tagger
from nlpexp.training.world import pick_device
from tests.support.cases import CASES
from tests.support.commands import Run, refusal, short, succeed, train
from tests.support.processes import Program
from tests.support.tiny import tiny

SPARSE_HOST = """
import signal, sys
for name in ("SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2"):  # as on Windows
    delattr(signal, name)
for name in "datasets deepspeed jieba soundfile soxr jiwer rouge_score sacrebleu ahocorasick optuna openpyxl".split():
    sys.modules[name] = None
import nlpexp.launch.distributed
from nlpexp.cli.main import run
sys.exit(run(["train", *sys.argv[1:]]))
"""


@pytest.mark.exhaustive
def test_tagging_needs_neither_other_tasks_libraries_nor_the_signals_of_unix():
    with Program(sys.executable, "-c", SPARSE_HOST, *short("adapter=full", "baselines=true")) as program:
        program.finish()
    assert "f1" in Run("run").metrics["test"]


def test_apples_gpu_is_chosen_where_there_is_one(monkeypatch):
    assert "no Apple GPU" in refusal("train", *short("launcher.device=mps"))
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert pick_device("auto") == torch.device("mps")


@pytest.mark.parametrize("task", ["tagging", "notes", "speech"])
def test_no_model_asks_the_hub_for_kernels(task, monkeypatch):
    asked, load = [], transformers.PreTrainedModel.from_pretrained.__func__

    def from_pretrained(*given, **named):
        asked.append(named.get("use_kernels"))
        return load(*given, **named)

    overrides = CASES[task].overrides("trainer.max_steps=1")
    monkeypatch.setattr(transformers.PreTrainedModel, "from_pretrained", classmethod(from_pretrained))
    train(*overrides)
    assert set(asked) == {False}


def passes_see(monkeypatch, look):
    seen, losses = set(), Tagger.losses
    monkeypatch.setattr(Tagger, "losses", lambda *given, **named: seen.add(look()) or losses(*given, **named))
    return seen


@pytest.mark.parametrize("wanted", [False, True])
def test_kernels_are_chosen_for_the_run_alone(wanted, monkeypatch):
    def choices():
        return torch.backends.cuda.cudnn_sdp_enabled(), torch.are_deterministic_algorithms_enabled()

    seen = passes_see(monkeypatch, choices)
    train(f"trainer.deterministic={wanted}")
    assert seen == {(False, wanted)}
    assert choices() == (True, False)


def test_kernel_that_cannot_be_deterministic_is_named(monkeypatch):
    passes_see(monkeypatch, lambda: torch.zeros(3).put_(torch.tensor([0]), torch.ones(1)).sum().item())
    assert "needs put_" in refusal("train", *short("trainer.deterministic=true"))
    assert train().metrics


@pytest.mark.exhaustive
def test_onnx_says_when_it_leaves_the_gpu_unused(caplog):
    train("task.head=linear", "export=onnx")
    OnnxModel(Path("run/export/onnx"), nlpexp.load("run").task, torch.device("cuda:0"))
    assert "runs on the CPU" in caplog.text
    assert "precision" in refusal("evaluate", "run=run/export/onnx", "input=run/run.log", "precision=bf16")


def test_speech_keeps_its_features_in_cache_dir():
    train(*CASES["speech"].overrides("cache_dir=mine"))
    assert (kept := set(Path("mine/features").iterdir()))
    assert nlpexp.load("run").predict([(torch.zeros(8000).numpy(), 16_000)])
    assert set(Path("mine/features").iterdir()) == kept


def test_doctor_tells_what_a_run_would_use_and_what_is_missing(monkeypatch):
    version_of = installation.version_of
    monkeypatch.setattr(
        installation, "version_of", lambda name: {"submitit": None, "wandb": "0.1"}.get(name, version_of(name))
    )
    lines = [
        line.split(maxsplit=1)
        for line in succeed("doctor", f"model.name={tiny()}", "trainer.precision=bf16").out.splitlines()
    ]
    told = dict(line for line in lines if len(line) == 2)
    assert (told["torch"], told["device"], told["precision"]) == (version_of("torch"), "cpu", "bf16")
    assert told["attention"].startswith("packed rows")
    assert (told["core"], told["slurm"], told["wandb"]) == (
        "complete",
        "lacks submitit",
        "lacks wandb>=0.22 (found 0.1)",
    )
    assert "padded batches" in succeed("doctor", f"model.name={tiny('distilbert')}").out
