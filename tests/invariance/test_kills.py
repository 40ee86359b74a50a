"""With dropout on, a run that is killed again and again ends as an unbroken one does."""

import random
import signal
from itertools import product
from pathlib import Path

import pytest

from tests.support.cases import CASES, first_quick, selection
from tests.support.commands import Run
from tests.support.processes import Signal, forked

LAUNCHERS = {
    "local": (1, "launcher=local"),
    "ddp": (2, "launcher=ddp"),
    "fsdp": (2, "launcher=fsdp"),
    "zero2": (2, "launcher=deepspeed", "launcher.stage=2"),
    "zero3": (2, "launcher=deepspeed", "launcher.stage=3"),
}


def moments(count, rng):
    """Every other kill falls inside the writing of a checkpoint, and the last inside the writing of the model."""
    for number in range(count - 1):
        if number % 2:
            yield Signal(".step-", rng.randint(2, 24))
        else:
            yield Signal("history.jsonl", rng.randint(5, 7), delay=rng.uniform(0.001, 0.02))
    yield Signal(".model.partial", rng.randint(3, 12))


# Each task's random draws, each adapter's state, and each launcher's checkpoints of some weights and of all.
@pytest.mark.parametrize(
    ("task", "adapter", "launcher", "kills"),
    first_quick(
        [
            ("speech", "lora", "local", 3),
            ("classification", "lora", "ddp", 3),
            ("tagging", "lora", "zero2", 3),
            ("notes", "lora", "ddp", 3),
            ("knowledge", "lora", "local", 3),
            ("generation", "lora", "local", 3),
            ("masked_lm", "lora", "local", 3),
            *product(["tagging"], ["lora", "full"], ["fsdp", "zero3"], [3]),
            ("tagging", "adalora", "local", 5),
            ("tagging", "prefix", "local", 3),
            ("tagging", "full", "local", 20),
        ],
        count=2,
    ),
)
def test_killed_run_ends_like_an_unbroken_one(task, adapter, launcher, kills):
    nproc, *overrides = LAUNCHERS[launcher]
    overrides += [f"adapter={adapter}", "dataset.limit=15", "trainer.batch_size=4", "trainer.max_tokens=70"]
    overrides += [f"trainer.max_steps={6 * kills}", "trainer.checkpoint_every=2", "trainer.eval_every=7"]

    def attempt(folder, before=None):
        return forked("train", *CASES[task].overrides(*overrides, f"run_dir={folder}"), nproc=nproc, before=before)

    result = attempt("unbroken")
    assert result.status == 0, result.err
    half_written = 0
    for moment in moments(kills, random.Random(kills)):
        result = attempt("broken", moment)
        assert result.status == -signal.SIGKILL, result.err
        half_written += any(Path("broken").rglob(".*.partial"))
    result = attempt("broken")
    assert result.status == 0, result.err

    broken, unbroken = Run("broken"), Run("unbroken")
    assert half_written >= kills // 4 + 1
    assert (broken.folder / "run.log").read_text().count("Resuming from") >= kills - 1
    assert broken.model_bytes == unbroken.model_bytes
    assert broken.history == unbroken.history
    assert broken.metrics == unbroken.metrics
    assert not any(broken.folder.rglob(".*.partial"))


@pytest.mark.parametrize(
    ("first", "second"),
    selection(
        [("local", "zero3"), ("zero3", "local"), ("fsdp", "zero2"), ("zero2", "ddp"), ("ddp", "fsdp")],
        quick=[("local", "zero3")],
    ),
)
def test_run_resumes_under_another_launcher(first, second):
    def attempt(launcher, folder, before=None):
        nproc, *overrides = LAUNCHERS[launcher]
        overrides += ["model.dropout=0", "trainer.max_steps=8", "trainer.batch_size=5", f"run_dir={folder}"]
        return forked("train", *CASES["tagging"].overrides(*overrides), nproc=nproc, before=before)

    assert attempt("local", "unbroken").status == 0
    stopped = attempt(first, "moved", Signal("history.jsonl", 4, number=signal.SIGTERM))
    assert stopped.status == 128 + signal.SIGTERM
    assert "Stopped after update 3" in stopped.err
    resumed = attempt(second, "moved")
    assert resumed.status == 0, resumed.err
    assert "step-000003" in resumed.err
    assert Run("moved").column("loss") == pytest.approx(Run("unbroken").column("loss"), abs=1e-4)
