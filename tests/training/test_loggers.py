"""Each logger against a local store, read back with its own library."""

import json
from pathlib import Path

import pytest

from tests.support.commands import train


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
