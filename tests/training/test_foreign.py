"""Optimizers and schedulers by `_target_`, after a kill and under the launchers."""

import pytest

from tests.support.commands import Run, short, train
from tests.support.processes import Signal, forked

OWN = ["scheduler._target_=transformers.get_cosine_schedule_with_warmup", "trainer.max_steps=5"]


@pytest.mark.parametrize(
    "name", ["Adafactor", *(pytest.param(own, marks=pytest.mark.exhaustive) for own in ("NAdam", "RMSprop", "ASGD"))]
)
def test_a_killed_run_ends_with_the_same_weights(name):
    own = [*OWN, f"optimizer._target_=torch.optim.{name}", "trainer.checkpoint_every=2"]
    assert forked("train", *short(*own), before=Signal("step-000004")).status == -9
    assert list(Run("run").folder.glob("checkpoints/step-000002"))
    resumed, whole = train(*own), train(*own, "run_dir=whole")
    assert resumed.model_bytes["model/weights.safetensors"] == whole.model_bytes["model/weights.safetensors"]


@pytest.mark.exhaustive
def test_two_processes_give_the_same_losses_and_sharding_is_refused():
    own = [*OWN, "optimizer._target_=torch.optim.Adafactor", "model.dropout=0"]
    assert forked("train", *short(*own, "launcher=ddp"), nproc=2).status == 0
    assert Run("run").column("loss") == pytest.approx(train(*own, "run_dir=one").column("loss"), abs=1e-4)
    refused = forked("train", *short(*own, "launcher=fsdp", "run_dir=sharded"), nproc=2)
    assert (refused.status, "Use launcher=ddp" in refused.err) == (2, True)
