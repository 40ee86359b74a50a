"""Run folders of a classifier whose answers the test chooses, with no training."""

import json
from functools import cache
from pathlib import Path

import yaml

from nlpexp.tasks.shapes import matched_labels
from tests.support.cases import CASES
from tests.support.commands import train, write
from tests.support.tiny import SCRATCH


@cache
def _trained():
    return train(*CASES["classification"].overrides(f"run_dir={SCRATCH}/pattern"))


def reviewed(number, expected, found, **more):
    right, matches = int(expected == found), matched_labels(expected, found)
    row = {"id": number, "tallies": [right, 1], "merit": right, "text": f"text {number}", "expected": expected}
    return row | {"found": found, "view": "labels", "matches": matches, "place": f"/data/a.csv:{number + 2}"} | more


def wrong_at(size, *wrong):
    return [reviewed(number, "a", "b" if number in wrong else "a") for number in range(size)]


def written_run(folder, test, *, dev=None, system=None, seed=0, lr=1e-3, tfidf=None):
    """`test`, `dev` and the baseline `tfidf` are rows of review. `dev` may be a score."""
    folder, pattern = Path(folder), _trained()
    config = yaml.safe_load((pattern.folder / "config.yaml").read_text())
    config["seed"], config["task"]["template"], config["optimizer"]["lr"] = seed, system, lr
    write(folder / "config.yaml", yaml.safe_dump(config))

    def scores(rows):
        return {"accuracy": rows if isinstance(rows, float) else sum(row["merit"] for row in rows) / len(rows)}

    splits = {name: rows for name, rows in (("dev", dev), ("test", test)) if rows is not None}
    for name, rows in splits.items():
        write(folder / f"predictions/{name}_review.jsonl", rows if isinstance(rows, list) else [])
    files = {name: pattern.json(f"{name}.json") for name in ("summary", "environment", "data_report")}
    files["metrics"] = {name: scores(rows) for name, rows in splits.items()}
    if tfidf:
        about = {key: files["summary"][key] for key in ("metric", "higher_is_better", "formula")}
        files["summary"]["baselines"], files["baselines"] = {"tfidf": about}, {"tfidf": {"test": scores(tfidf)}}
        lines = [{"tallies": a["tallies"], "run": b["tallies"]} for a, b in zip(tfidf, test, strict=True)]
        write(folder / "baselines/test_tfidf.jsonl", lines)
    for name, content in files.items():
        write(folder / f"{name}.json", json.dumps(content))
    return folder
