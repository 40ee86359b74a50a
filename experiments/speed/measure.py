"""One measurement, in a process of its own so that its peak memory is its own. It prints seconds and megabytes as JSON.

python -m experiments.speed.measure VARIANT AMOUNT FOLDER OVERRIDE...
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import torch

import nlpexp
from nlpexp.cli.process import tune_for_batches
from nlpexp.runs.config import compose
from nlpexp.runs.preparation import prepare
from nlpexp.runs.training import train
from nlpexp.training.observers import HistoryRow, Observer
from nlpexp.training.planning import UpdatePlan
from nlpexp.training.world import World, pick_device

PIPELINE_BATCH = 32


class _Enough(Exception):
    pass


class _Clock(Observer):
    """Reads the wall clock between updates, so that all that the loop does is counted."""

    def __init__(self, first: int, last: int) -> None:
        self.first, self.last = first, last

    def record(self, row: HistoryRow) -> None:
        if row["step"] == self.first:
            self.started = time.perf_counter()
        if row["step"] == self.last:
            self.seconds = time.perf_counter() - self.started
            raise _Enough


def time_training(variant: str, updates: int, overrides: Sequence[str]) -> float:
    """All variants time the same examples: those of `updates` updates after the first; for speech, in epoch 2."""
    config = compose(
        [*overrides, "trainer.max_steps=100000", "trainer.eval_every=100000", "trainer.checkpoint_minutes=null"]
    )
    prepared = prepare(config)
    plan = UpdatePlan(len(prepared.splits["train"].examples), prepared.settings.batch_size, config["seed"])
    first = 1 + plan.per_epoch * (prepared.task.name == "speech")
    if variant == "nlpexp":
        tune_for_batches()
        clock = _Clock(first, first + updates)
        with suppress(_Enough):
            train(config, World(pick_device("auto")), observers=[clock])
        return clock.seconds

    from experiments.speed import peers

    indices = [index for step in range(first, first + updates + 1) for index in plan.update(step)[1]]
    if variant == "limit":
        return peers.time_limit(prepared, indices)
    return peers.time_trainer(prepared, indices, grouped=variant == "grouped")


def time_prediction(variant: str, count: int, folder: Path, overrides: Sequence[str]) -> float:
    """Of dev texts, by a run of one update, its int8 export, or its merged export in a pipeline."""
    run = folder / "predicting"
    if not (run / "export/onnx-int8").exists():
        for export in ("hf", "onnx_int8"):
            command = ["train", *overrides, "trainer.max_steps=1", f"export={export}", f"run_dir={run}"]
            subprocess.run([sys.executable, "-m", "nlpexp", *command], check=True, capture_output=True)
    rows = [json.loads(line) for line in (run / "dev_rows.jsonl").read_text(encoding="utf-8").split("\n")[:-1][:count]]
    texts = [row.get("text") or " ".join(row["tokens"]) for row in rows]
    predict: Any
    if variant == "pipeline":
        import transformers

        kind, options = ("token", {"aggregation_strategy": "first"}) if "tokens" in rows[0] else ("text", {})
        predict = transformers.pipeline(
            f"{kind}-classification", str(run / "export/hf"), batch_size=PIPELINE_BATCH, **options
        )
    else:
        tune_for_batches()
        predict = nlpexp.load(run / "export/onnx-int8" if variant == "int8" else run).predict
    predict(texts[:PIPELINE_BATCH])
    started = time.perf_counter()
    predict(texts)
    return time.perf_counter() - started


def time_sweep_overhead(jobs: int, folder: Path, overrides: Sequence[str]) -> float:
    """For each job: the whole command's time, imports and report included, less what the runs' own logs span."""
    command = ["train", "-m", *overrides, f"seed=range({jobs})", "sweep.parallel=1", f"hydra.sweep.dir={folder}"]
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "nlpexp", *command], check=True, capture_output=True)
    seconds = time.perf_counter() - started
    for file in folder.glob("*/run.log"):
        first, *_, last = (datetime.fromisoformat(line[:23]) for line in file.read_text(encoding="utf-8").splitlines())
        seconds -= (last - first).total_seconds()
    return seconds / jobs


def main(variant: str, amount: str, folder: str, *overrides: str) -> None:
    fresh = Path(folder) / str(time.time_ns())
    if variant == "sweep":
        seconds = time_sweep_overhead(int(amount), fresh, overrides)
    elif variant in ("predict", "int8", "pipeline"):
        seconds = time_prediction(variant, int(amount), Path(folder), overrides)
    else:
        seconds = time_training(variant, int(amount), [*overrides, f"run_dir={fresh}"])
    on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak = torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host
    print(json.dumps({"seconds": seconds, "megabytes": peak / 1e6}))


if __name__ == "__main__":
    main(*sys.argv[1:])
