"""Micro-batches, process count and launcher only divide the work."""

from functools import cache
from itertools import product

import pytest

from nlpexp.config.trees import flatten
from tests.support.cases import CASES, pairwise, selection
from tests.support.commands import Run, train
from tests.support.dividing import LAUNCHERS, assert_same_result, divided, settings
from tests.support.tiny import SCRATCH


@cache
def alone(task, adapter):
    return train(*settings(task, adapter, f"run_dir={SCRATCH}/alone/{task}-{adapter}"))


# These two run on the backbones of notes and of knowledge, so a few cases do.
COVERED = [task for task in CASES if task not in ("generation", "masked_lm")]
QUICK = [
    *(("tagging", "lora", launcher) for launcher in ("zero1", "zero3")),
    ("tagging", "prefix", "fsdp"),
    ("tagging", "adalora", "ddp3"),
    *((task, "lora", "ddp2") for task in ("notes", "speech")),
    ("classification", "lora", "zero2"),
    ("knowledge", "full", "fsdp"),
]


@pytest.mark.parametrize(
    ("task", "adapter", "launcher"),
    selection(
        [
            *pairwise(COVERED, ["lora", "prefix", "full"], ["ddp2", "ddp3", "fsdp", "zero2", "zero3"], including=QUICK),
            ("generation", "lora", "ddp2"),
            ("generation", "prefix", "fsdp"),
            ("generation", "full", "zero3"),
            ("masked_lm", "lora", "zero2"),
            # The rarer launchers and adapters, on one task.
            *product(["tagging"], ["full"], ["fsdp3", "zero2-offload"]),
            ("tagging", "lora", "zero3-offload"),
            *product(["tagging"], ["dora", "ia3", "prompt", "bottleneck"], ["fsdp", "zero3"]),
        ],
        QUICK,
    ),
)
def test_launchers_agree(task, adapter, launcher):
    divided(launcher, *settings(task, adapter, f"trainer.max_tokens={CASES[task].few_examples}"))
    assert Run("run").json("environment.json")["hardware"]["processes"] == LAUNCHERS[launcher][0]
    assert_same_result(task, Run("run"), alone(task, adapter))


@pytest.mark.parametrize("task", CASES)
@pytest.mark.parametrize(
    "division",
    [
        "trainer.max_tokens=1",
        pytest.param("trainer.max_tokens=90", marks=pytest.mark.exhaustive),
        "model.padding_free=false",
        pytest.param("trainer.gradient_checkpointing=true", marks=pytest.mark.exhaustive),
    ],
)
def test_one_process_divides_an_update_freely(task, division):
    assert_same_result(task, train(*settings(task, "lora", division)), alone(task, "lora"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["ddp2", "fsdp", "zero3"])
def test_a_fitted_head_and_an_untuned_baseline_under_any_launcher(launcher):
    for task, more in (("classification", "task.pooling=mean"), ("speech", "baselines=true")):
        expected = train(*settings(task, "lora", more, f"run_dir={task}"))
        divided(launcher, *settings(task, "lora", more, f"run_dir={task}-divided"))
        name = "baselines.json" if task == "speech" else "metrics.json"
        found, wanted = (dict(flatten(run.json(name))) for run in (Run(f"{task}-divided"), expected))
        assert found == pytest.approx(wanted, abs=2e-3)


@pytest.mark.parametrize("task", CASES)
@pytest.mark.exhaustive
def test_another_seed_is_another_result(task):
    losses = train(*settings(task, "lora", "seed=1")).column("loss")
    assert losses != pytest.approx(alone(task, "lora").column("loss"), abs=1e-2)


@pytest.mark.parametrize("launcher", ["ddp3", "fsdp", "zero2", "zero1", "zero3"])
@pytest.mark.exhaustive
def test_loss_scale_falls_alike_on_all_processes(launcher):
    half = settings("tagging", "lora", "trainer.precision=fp16", "trainer.max_steps=9", "optimizer.lr=1e-5")
    half += ["trainer.batch_size=1", "adapter.alpha=100"]  # its gradients overflow at first, and on one process alone
    expected = train(*half, "run_dir=alone").column("grad_norm")
    divided(launcher, *half)
    assert None in expected
    assert Run("run").column("grad_norm") == [norm and pytest.approx(norm, rel=0.05) for norm in expected]


@pytest.mark.exhaustive
@pytest.mark.parametrize("launcher", ["fsdp", "zero3"])
def test_infusion_under_sharding_and_gradient_checkpointing(launcher):
    divided(launcher, *settings("knowledge", "lora", "trainer.gradient_checkpointing=true", "trainer.max_tokens=130"))
    assert_same_result("knowledge", Run("run"), alone("knowledge", "lora"))
