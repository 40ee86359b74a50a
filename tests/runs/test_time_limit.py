"""`trainer.minutes` shortens a run, once."""

from pathlib import Path

import pytest

from nlpexp.config.plan import Decision, Plan
from nlpexp.runs import time_limit
from nlpexp.runs.planning import PACE, Pace, Reach, plan_time
from nlpexp.training.loop import Loop
from tests.support.commands import train
from tests.support.tiny import SAMPLES

REACH = Reach(updates=1000, an_update=100, watched=500, evaluations=3, predicted=2000, repeats=1)
SLOW = Pace(start=1, trained_token=0.01, predicted_token=0.002)


def updates_in(seconds, *decided):
    return Plan(tuple(plan_time(1, seconds, SLOW, Plan(decided), REACH))).get("trainer.max_steps")


def test_the_plan_counts_scoring_and_folds_and_never_lengthens():
    assert updates_in(2000) is None
    assert updates_in(100) == 85 - 2 - 9
    assert updates_in(100, Decision("folds_scored", 2, ""), Decision("fold_updates", 500, "")) == (85 - 5 - 9) // 2
    assert updates_in(1) == 1


def test_a_run_that_fits_is_the_same_run():
    timed, plain = train("trainer.minutes=100", "run_dir=timed"), train()
    assert timed.model_bytes["model/weights.safetensors"] == plain.model_bytes["model/weights.safetensors"]
    assert Plan.read(timed.folder).get(PACE) > 0


def test_a_shortened_run_has_a_whole_schedule_and_resumes_without_timing_again(monkeypatch):
    settings = "trainer.max_steps=100000", "trainer.minutes=10", "trainer.checkpoint_every=2"
    monkeypatch.setattr(time_limit, "_trial", lambda *_: Pace(0, 0.2, 0))
    update = Loop._update

    def stopping(loop):
        if loop.progress.step == 3:
            raise RuntimeError("stopped")
        update(loop)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="stopped"):
        patch.setattr(Loop, "_update", stopping)
        train(*settings)
    updates = Plan.read(Path("run")).get("trainer.max_steps")
    assert 4 < updates < 40
    monkeypatch.delattr(time_limit, "_trial")
    resumed, plain = train(*settings), train(f"trainer.max_steps={updates}", "run_dir=plain")
    assert resumed.column("lr") == plain.column("lr")
    assert resumed.column("loss") == plain.column("loss")


@pytest.mark.parametrize("task", ["classification", "tagging"])
@pytest.mark.exhaustive
def test_too_little_time_still_gives_a_model_and_an_estimate(task):
    file = next((SAMPLES / task).glob("train.*"))
    run = train(f"task={task}", f"dataset.train={file}", "trainer.max_steps=500", "trainer.minutes=0.001")
    assert len(run.column("lr")) == 1
    assert "estimate" in run.metrics
    assert "there is one update" in run.result.err
