"""Each logger against a local store, read back with its own library."""

import json
import threading
from pathlib import Path

import pytest
import torch

from nlpexp.config.stored import resolve
from nlpexp.runs import training
from nlpexp.training.observers import tracking
from nlpexp.training.observers.loggers import Logger
from nlpexp.training.world import World
from tests.support.commands import Run, short, succeed, train


def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = train("logger=tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(run.column("loss"))
    assert events.Scalars("final/test/accuracy")[0].value == pytest.approx(run.metrics["test"]["accuracy"])


@pytest.mark.exhaustive
def test_mlflow(tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/store.db"
    run, client = train("logger=mlflow", f"logger.uri={uri}"), mlflow.MlflowClient(uri)
    [tracked] = client.search_runs([client.get_experiment_by_name("nlpexp").experiment_id])
    assert (tracked.info.status, tracked.data.params["seed"]) == ("FINISHED", "42")
    assert [entry.value for entry in client.get_metric_history(tracked.info.run_id, "train/loss")] == run.column("loss")
    assert tracked.data.metrics["final/test/accuracy"] == run.metrics["test"]["accuracy"]


def test_wandb(tmp_path, monkeypatch):
    import wandb

    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    run = train("logger=wandb", "logger.mode=offline")
    wandb.teardown()
    [store] = Path("run/wandb").glob("offline-run-*/*.wandb")
    for loss in run.column("loss"):
        assert json.dumps(loss).encode() in store.read_bytes()
    assert b"final/test/accuracy" in store.read_bytes()


class Faulty(Logger):
    def __init__(self, at, fault):
        self.at, self.fault, self.steps = at, fault, []

    def open(self, *_):
        self.write({}, 0)

    def write(self, scalars, step):
        if step == self.at:
            self.fault()
        self.steps.append(step)


def tracked(logger):
    training.train(resolve(short("trainer.max_steps=3")), World(torch.device("cpu")), observers=[logger])
    return Run("run")


@pytest.mark.parametrize(("at", "steps"), [(0, set()), (2, {0, 1, 3})])
def test_tracker_that_fails_is_one_warning(at, steps, caplog):
    assert tracked(logger := Faulty(at, lambda: 1 / 0)).metrics
    assert caplog.text.count("Faulty failed: ZeroDivisionError") == 1
    assert set(logger.steps) == steps


@pytest.mark.parametrize("at", [0, 2])
def test_tracker_that_hangs_holds_up_nothing(at, caplog, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE", 0.1)
    run = tracked(Faulty(at, (release := threading.Event()).wait))
    release.set()
    assert run.metrics
    assert run.column("step") == [1, 2, 3]
    assert "Faulty did not finish" in caplog.text


@pytest.mark.exhaustive
def test_parallel_jobs_share_a_new_mlflow_store(tmp_path):
    import mlflow

    uri = f"sqlite:///{tmp_path}/store.db"
    keys = [key for key in short("logger=mlflow", f"logger.uri={uri}", "seed=1,2,3") if key != "run_dir=run"]
    succeed("train", "-m", *keys, "sweep.parallel=3")
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("nlpexp").experiment_id])
    assert sorted((run.data.params["seed"], run.info.status) for run in runs) == [(seed, "FINISHED") for seed in "123"]
