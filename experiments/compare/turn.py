"""One tool's turn on one work, in the tool's own environment: `turn.py MODULE RECIPE BASE_MODEL FOLDER`.

A recipe takes train's rows, the base model's name and a folder to work in. It returns a saved model, as `Trained`.
"""

import importlib
import json
import os
import shutil
import sys
from pathlib import Path

from experiments.compare.trained import Trained
from experiments.defaults.works import Rows


def cpu_seconds() -> float:
    """Since the process began, its children included. With one thread it is the wait on an idle machine."""
    return sum(os.times()[:4])


def read(file: Path) -> Rows:
    with file.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def main() -> None:
    module, recipe, base, name = sys.argv[1:]
    folder = Path(name)
    shutil.rmtree(folder, ignore_errors=True)  # a turn that went on from a broken one would seem quick
    folder.mkdir()
    train = getattr(importlib.import_module(f"experiments.compare.tools.{module}"), recipe)
    trained: Trained = train(read(folder.parent / "train.jsonl"), base, folder)
    seconds = cpu_seconds()

    inputs = [row.get("tokens") or row["text"] for row in read(folder.parent / "test.jsonl")]
    trained.predict(inputs[:8])
    started = cpu_seconds()
    answers, passes = trained.predict(inputs), 1
    while cpu_seconds() - started < 1:
        trained.predict(inputs)
        passes += 1
    speed = passes * len(inputs) / (cpu_seconds() - started)
    turn = {"seconds": seconds, "texts_a_second": speed, "megabytes": trained.size() / 1e6, "answers": answers}
    (folder / "turn.json").write_text(json.dumps(turn), encoding="utf-8")


if __name__ == "__main__":
    main()
