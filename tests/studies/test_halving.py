"""Halving stops a grid's worse jobs, and changes nothing about the others."""

import json
from pathlib import Path

import pytest

from nlpexp.studies.halving import Halving, shares_for
from nlpexp.studies.sweep import Sweep
from tests.support.cases import first_quick
from tests.support.commands import Run, refusal, succeed, train, unnamed, write

LEARNS = ("task.head=linear", "adapter=full", "trainer.max_steps=16", "trainer.eval_every=5")


def halving(*overrides):
    return unnamed("hydra.sweep.dir=sweep", "sweep.search=halving", *overrides)


def finished():
    return sorted(path.parent.name for path in Path("sweep").glob("*/metrics.json"))


@pytest.mark.parametrize("launcher", first_quick(["launcher=local", "launcher=ddp launcher.nproc=2"]))
def test_the_winner_is_the_run_that_was_never_paused(launcher):
    command = "train", "-m", *halving(*LEARNS, *launcher.split(), "optimizer.lr=1e-9,1e-2,1e-7")
    succeed(*command)
    assert finished() == ["lr-0.01"]
    winner, whole = Run("sweep/lr-0.01"), train(*LEARNS, *launcher.split(), "optimizer.lr=1e-2")
    assert winner.model_bytes["model/weights.safetensors"] == whole.model_bytes["model/weights.safetensors"]
    assert (winner.history, winner.metrics) == (whole.history, whole.metrics)
    fates = sorted(json.loads(Path("sweep/report.json").read_text())["left_out"].values())
    assert [fate.partition(",")[0] for fate in fates] == ["stopped at update 4 of 16", "stopped at update 8 of 16"]
    assert all("stopped at update 8 of 16" in Path(f"sweep/report.{kind}").read_text() for kind in ("md", "html"))
    assert "Starting" not in succeed(*command).err


def test_each_data_set_has_a_race_and_the_winners_get_all_seeds():
    grid = "optimizer.lr=1e-3,1e-2", "adapter.rank=2,4", "dataset.limit=8,16", "seed=1,2"
    search = Halving(Sweep(halving(*grid)), "f1", True)
    assert [len(race) for race in search.races] == [4, 4]
    assert [len(race) for race in Halving(Sweep(halving(*grid, "sweep.tune=[optimizer]")), "f1", True).races] == [2] * 4
    asked = []

    def run(jobs):
        asked.append(len(jobs))
        for job in jobs:
            config, share = job.spec.config, job.spec.pause_at
            if (config["optimizer"]["lr"], config["dataset"]["limit"]) != (1e-2, 8):  # those fail
                score, loss = config["optimizer"]["lr"], -config["adapter"]["rank"]
                standing = {"step": 1, "updates": 9, "score": score, "loss": loss}
                write(job.folder / "pauses.json", json.dumps({str(share): standing}))
        return True

    names = [job.name for job in search.winners(run)]
    assert asked == [8, 4]
    assert names == [f"lr-{lr}_rank-4_limit-{rows}_seed-{n}" for lr, rows in ((0.001, 8), (0.01, 16)) for n in (1, 2)]


def test_eight_jobs_cost_two_and_a_half_runs():
    shares = [0, *shares_for(8), 1]
    assert sum(8 / 2**n * (shares[n + 1] - shares[n]) for n in range(4)) == 2.5
    assert shares_for(1) == []
    assert min(shares_for(100)) == 1 / 16


@pytest.mark.parametrize(
    ("override", "message"),
    [("seed=1,2", "no values to choose"), ("dataset.folds=3", "one run"), ("optimizer.lr=interval(1,2)", "no grid")],
)
def test_what_cannot_race_is_refused(override, message):
    assert message in refusal("train", "-m", *halving(override))
