"""One variant of a work, in a process of its own so that its peak memory is its own. `bench` starts and paces it.

python -m experiments.speed.measure VARIANT ROUNDS AMOUNT FOLDER OVERRIDE...
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import nlpexp
from experiments.speed.turns import Turns
from nlpexp.cli.process import tune_for_batches
from nlpexp.config.stored import resolve
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.saved import SavedModel
from nlpexp.runs.preparation.steps import prepare
from nlpexp.runs.training import train
from nlpexp.training.batching import UpdateOrder
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.observers.base import HistoryRow, Observer
from nlpexp.training.world import World, pick_device

PIPELINE_BATCH = 32


class _Clock(Observer):
    """Reads the wall clock between updates, so that all that the loop does is counted."""

    def __init__(self, turns: Turns, warm_up: int, updates: int) -> None:
        self.turns, self.warm_up, self.updates, self.tokens = turns, warm_up, updates, 0

    def record(self, row: HistoryRow) -> None:
        self.tokens += row["tokens"]
        if (timed := row["step"] - self.warm_up) >= 0 and timed % self.updates == 0:
            if timed:
                self.turns.end(self.tokens)
            self.tokens = 0
            self.turns.begin()


def time_training(variant: str, turns: Turns, updates: int, overrides: Sequence[str]) -> None:
    """A round is the next `updates` updates, after one to warm up; for speech, after one epoch."""
    spec = resolve(
        [*overrides, "trainer.max_steps=100000", "trainer.eval_every=100000", "trainer.checkpoint_minutes=null"]
    )
    prepared = prepare(spec)
    plan = UpdateOrder(len(prepared.splits["train"].examples), prepared.settings.batch_size, prepared.seed)
    warm_up = plan.per_epoch if prepared.task.name == "speech" else 1
    if variant == "nlpexp":
        del prepared  # `train` makes its own
        tune_for_batches()
        train(spec, World(pick_device("auto")), observers=[_Clock(turns, warm_up, updates)])
        return

    from experiments.speed import peers

    batches = [plan.update(warm_up + step)[1] for step in range(1 + turns.rounds * updates)]
    if variant == "grouped":
        batches = peers.grouped_batches(prepared, turns.rounds, updates)
    if variant == "trl":
        peers.time_trl(prepared, turns, batches, updates)
        return
    (peers.time_limit if variant == "limit" else peers.time_trainer)(prepared, turns, batches, updates)


def time_prediction(variant: str, turns: Turns, amount: int, folder: Path) -> None:
    """Of dev texts in file order, by a run, its int8 export, or its merged export in a pipeline."""
    run, texts = folder / "run", json.loads((folder / "texts.json").read_text())
    predict: Any
    if variant == "pipeline":
        import transformers

        tags = "Token" in transformers.AutoConfig.from_pretrained(run / "export/hf").architectures[0]
        kind, options = ("token", {"aggregation_strategy": "first"}) if tags else ("text", {})
        predict = transformers.pipeline(
            f"{kind}-classification", str(run / "export/hf"), batch_size=PIPELINE_BATCH, **options
        )
    else:
        tune_for_batches()
        predict = nlpexp.load(run / "export/onnx-int8" if variant == "int8" else run).predict
    predict(texts[-PIPELINE_BATCH:])
    for start in count(0, amount):
        some = [texts[index % len(texts)] for index in range(start, start + amount)]
        turns.begin()
        predict(some)
        turns.end(amount)


def time_generation(variant: str, turns: Turns, amount: int, folder: Path) -> None:
    """Of dev inputs, by a run as `nlpexp predict` holds it, or by its merged export in the same precision."""
    run, texts = folder / "run", json.loads((folder / "texts.json").read_text())
    saved, device = SavedModel.open(run), pick_device("auto")
    dtype = saved.dtype("auto", device)
    predict: Any
    if variant == "sorted":
        from experiments.speed.peers import sorted_generation

        predict = sorted_generation(run / "export/hf", dtype)
    else:
        tune_for_batches()
        predict = Predictor(saved, World(device), placement=InferencePlacement(dtype)).predict
    predict(texts[-2:])
    for start in count(0, amount):
        turns.begin()
        predict([texts[index % len(texts)] for index in range(start, start + amount)])
        turns.end(amount)


def time_sweep_overhead(turns: Turns, jobs: int, folder: Path, overrides: Sequence[str]) -> None:
    """The whole command's time, imports and report included, less what the runs' own logs span."""
    for own in (folder / str(number) for number in count()):
        command = ["train", "-m", *overrides, f"seed=range({jobs})", "sweep.parallel=1", f"hydra.sweep.dir={own}"]
        turns.begin()
        subprocess.run([sys.executable, "-m", "nlpexp", *command], check=True, capture_output=True)
        logs = [file.read_text(encoding="utf-8").splitlines() for file in own.glob("*/run.log")]
        spans = [datetime.fromisoformat(lines[-1][:23]) - datetime.fromisoformat(lines[0][:23]) for lines in logs]
        turns.end(jobs, less=sum(span.total_seconds() for span in spans))


def main(variant: str, rounds: str, amount: str, folder: str, *overrides: str) -> None:
    turns, fresh = Turns(int(rounds)), Path(tempfile.mkdtemp(dir=folder))
    if variant == "sweep":
        time_sweep_overhead(turns, int(amount), fresh, overrides)
    elif variant in ("generate", "sorted"):
        time_generation(variant, turns, int(amount), Path(folder))
    elif variant in ("predict", "int8", "pipeline"):
        time_prediction(variant, turns, int(amount), Path(folder))
    else:
        time_training(variant, turns, int(amount), [*overrides, f"run_dir={fresh}"])


if __name__ == "__main__":
    main(*sys.argv[1:])
