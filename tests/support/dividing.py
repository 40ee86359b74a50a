"""One run, divided among processes, and what must stay the same."""

import pytest

from tests.support.cases import CASES
from tests.support.commands import write
from tests.support.processes import forked

# Updates of 7, 7 and 1 examples: neither 2 nor 3 processes divide the first, and the last leaves some idle.
UNEVEN = ("model.dropout=0", "dataset.limit=15", "trainer.batch_size=7", "trainer.max_steps=6", "trainer.eval_every=3")

LAUNCHERS = {
    "ddp2": (2, "launcher=ddp"),
    "ddp3": (3, "launcher=ddp"),
    "fsdp": (2, "launcher=fsdp"),
    "fsdp3": (3, "launcher=fsdp"),
    "zero1": (2, "launcher=deepspeed", "launcher.stage=1"),
    "zero2": (2, "launcher=deepspeed", "launcher.stage=2"),
    "zero3": (2, "launcher=deepspeed", "launcher.stage=3", "launcher.config=all.json"),
    "zero2-offload": (2, "launcher=deepspeed", "launcher.stage=2", "launcher.offload=true"),
    "zero3-offload": (3, "launcher=deepspeed", "launcher.stage=3", "launcher.offload=true"),
}


def divided(launcher, *keys):
    """Train in the processes of one of LAUNCHERS."""
    nproc, *overrides = LAUNCHERS[launcher]
    # By default ZeRO 3 keeps small weights whole, and a tiny model has no others.
    write("all.json", '{"zero_optimization": {"stage3_param_persistence_threshold": 0}}')
    result = forked("train", *keys, *overrides, nproc=nproc)
    assert result.status == 0, result.err
    return result


def settings(task, adapter, *more):
    return CASES[task].overrides(*UNEVEN, f"adapter={adapter}", "optimizer.lr=2e-3", *more)


def assert_same_result(task, run, expected):
    assert run.column("examples") == [7, 7, 1] * 2
    assert run.column("loss") == pytest.approx(expected.column("loss"), abs=1e-4)
    assert run.column("grad_norm") == pytest.approx(expected.column("grad_norm"), rel=1e-3)  # Adam hides a wrong scale
    assert {k: x.shape for k, x in run.weights.items()} == {k: x.shape for k, x in expected.weights.items()}
    for split in ("dev", "test"):
        answers = [
            [(row["id"], row[CASES[task].answer]) for row in side.predictions(split)] for side in (run, expected)
        ]
        assert answers[0] == answers[1]
    scores = [
        [row["dev"] for row in side.history if "dev" in row] + [*side.metrics.values()] for side in (run, expected)
    ]
    assert scores[0] == [pytest.approx(score, abs=1e-4) for score in scores[1]]
