"""Two figures that a run does not give itself: `python -m experiments.small_data.checks WHAT …`.

    out-of-scope RUN...    AUROC of the confidence, for clinc150's test queries against those that fit no intent
    suspects KEY=VALUE...  flips 5% of clinc150's training labels, and counts those among the top 5% of the suspects

Both read `$NLPEXP_DATA/clinc150`.
"""

import json
import os
import random
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sklearn.metrics import roc_auc_score

import nlpexp
from nlpexp.cli.terminal import Terminal
from nlpexp.runs.report.results import read_rows
from nlpexp.studies.suspects import find_suspects

FLIPPED = 0.05


def out_of_scope(data: Path, runs: Sequence[str]) -> None:
    queries = (data / "out_of_scope.txt").read_text(encoding="utf-8").splitlines()
    for run in runs:
        inside, outside = read_rows(Path(run, "predictions/test.jsonl")), nlpexp.load(run).predict(queries)
        area = roc_auc_score([1] * len(inside) + [0] * len(outside), [row["confidence"] for row in inside + outside])
        print(f"{run}: AUROC {area:.4f}")


def suspects(data: Path, overrides: Sequence[str]) -> None:
    rows, rng = read_rows(data / "train.jsonl"), random.Random(0)
    labels = sorted({row["label"] for row in rows})
    flipped = rng.sample(range(len(rows)), round(FLIPPED * len(rows)))
    for index in flipped:
        rows[index]["label"] = rng.choice([label for label in labels if label != rows[index]["label"]])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        own = [
            "task=classification",
            "dataset=files",
            f"dataset.train={scratch}/train.jsonl",
            f"run_dir={scratch}/folds",
        ]
        top = find_suspects([*own, *overrides], frontend=Terminal())[: len(flipped)]
    print(f"{len({row['id'] for row in top} & set(flipped))} of the top {len(flipped)} were flipped")


if __name__ == "__main__":
    works = {"out-of-scope": out_of_scope, "suspects": suspects}
    if len(sys.argv) < 2 or sys.argv[1] not in works:
        raise SystemExit(__doc__)
    works[sys.argv[1]](Path(os.environ["NLPEXP_DATA"], "clinc150"), sys.argv[2:])
