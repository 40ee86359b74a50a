"""What a pool gives: `python -m experiments.unlabelled [--on dev] [--only NAME ...] [--draws N] [KEY=VALUE ...]`.

Each case is a whole run on a few labels, with the rest of train as its pool. The same command resumes.
"""

import argparse
import json
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import nlpexp
from experiments.defaults.works import WORKS, Rows, Work, columns
from nlpexp.config.compose import digest, slug
from nlpexp.io.escaping import markdown_table
from nlpexp.tasks.tagging.schemes import BIO

UNEVEN = 20
SENTENCES, NAMES = 3000, 300
NO_FOLDS = "dataset.dev_share=0"  # they give the estimate and the confidences, and take most of the time

Inputs = tuple[dict[str, Rows], list[str]]
"""The rows of each file under `dataset`, and more overrides."""


@dataclass(frozen=True)
class Case:
    name: str
    make: Callable[[Path, str, int, Path], Inputs]
    """From the data's folder, the split to score on, the draw, and a folder for other files."""
    overrides: tuple[str, ...] = ()
    task: str = "classification"
    metric: str = "accuracy"
    rival: str = "without_unlabelled"


def _split(work: Work, shots: int, data: Path, scored_on: str, draw: int) -> tuple[Rows, Rows, Rows]:
    """Train, the rest of it, and the rows to score on."""
    splits = replace(work, rows=shots, by_class=True, draw=draw).splits(data, scored_on)
    taken = {row["text"] for rows in splits.values() for row in rows}
    rest = [row for row in work.read(data / work.files.format("train")) if row["text"] not in taken]
    return splits["train"], rest, splits["test"]


def _texts(rows: Rows) -> Rows:
    return [{key: row[key] for key in row.keys() & {"text", "tokens"}} for row in rows]


def few_rows(work: Work, shots: int, data: Path, scored_on: str, draw: int, home: Path) -> Inputs:
    train, rest, test = _split(work, shots, data, scored_on, draw)
    if shots:
        return {"train": train, "unlabelled": _texts(rest), "test": test}, []
    (home / "classes.txt").write_text("".join(f"{name}\n" for name in sorted({row["label"] for row in rest})))
    return {"unlabelled": _texts(rest), "test": test}, [f"task.classes={home / 'classes.txt'}"]


def uneven(work: Work, data: Path, scored_on: str, draw: int, home: Path) -> Inputs:
    """The classes' sizes in the pool fall evenly on a log scale, and the out-of-scope queries join it."""
    train, rest, test = _split(work, 1, data, scored_on, draw)
    by_class = defaultdict[str, Rows](list)
    for row in rest:
        by_class[row["label"]].append(row)
    shares = np.random.default_rng(draw).permutation(np.geomspace(1, 1 / UNEVEN, len(by_class)))
    kept = (rows[: round(share * len(rows))] for rows, share in zip(by_class.values(), shares, strict=True))
    others = (data / "clinc150/out_of_scope.txt").read_text(encoding="utf-8").splitlines()
    pool = [*_texts([row for rows in kept for row in rows]), *({"text": text} for text in others)]
    return {"train": train, "unlabelled": pool, "test": test}, []


def _conll(data: Path, scored_on: str, draw: int) -> tuple[Rows, Rows]:
    """Train in the draw's order, and the sentences to score on."""
    train, test = (columns(data / f"conll2003/{split}.txt") for split in ("train", scored_on))
    random.Random(draw).shuffle(train)
    return train, test


def ten_shots(data: Path, scored_on: str, draw: int, home: Path) -> Inputs:
    rest, test = _conll(data, scored_on, draw)
    train = columns(data / f"conll2003_few/10shot-{draw}.txt")
    return {"train": train, "unlabelled": _texts(rest[:SENTENCES]), "test": test}, []


def lexicon_alone(data: Path, scored_on: str, draw: int, home: Path) -> Inputs:
    """The list has the first distinct names of sentences outside the pool."""
    rest, test = _conll(data, scored_on, draw)
    names: dict[str, str] = {}
    for row in rest[SENTENCES:]:
        for kind, start, end in BIO.spans(row["tags"]):
            names.setdefault(" ".join(row["tokens"][start:end]), kind)
    lines = [f"{name}\t{kind}\n" for name, kind in names.items()][:NAMES]
    (home / "names.tsv").write_text("".join(lines), encoding="utf-8")
    return {"unlabelled": _texts(rest[:SENTENCES]), "test": test}, [f"task.lexicon={home / 'names.tsv'}"]


CLINC, TWEETS, TNEWS = (
    next(work for work in WORKS if work.name == name) for name in ("clinc150", "tweet_emotion", "clue_tnews")
)
TAGGER: dict[str, Any] = {"task": "tagging", "metric": "f1"}
CASES = [
    Case("clinc150, names", partial(few_rows, CLINC, 0)),
    Case("clinc150, 1 a class", partial(few_rows, CLINC, 1)),
    Case("clinc150, 1 a class, uneven", partial(uneven, CLINC)),
    *(
        Case(f"{work.name}, {shots} a class", partial(few_rows, work, shots), (NO_FOLDS,))
        for work in (CLINC, TWEETS, TNEWS)
        for shots in (2, 16)
    ),
    Case("conll2003, 10 shots", ten_shots, (NO_FOLDS,), **TAGGER),
    Case("conll2003, lexicon", lexicon_alone, rival="dictionary_with_lexicon", **TAGGER),
]


def trained(case: Case, scored_on: str, draw: int, folder: Path, overrides: Sequence[str]) -> dict[str, float]:
    home = folder / f"{slug(case.name)}-{draw}"
    if not (record := home / "result.json").exists():
        home.mkdir(parents=True, exist_ok=True)
        files, more = case.make(Path(os.environ["NLPEXP_DATA"]), scored_on, draw, home)
        for key, rows in files.items():
            lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
            (home / f"{key}.jsonl").write_text("".join(lines), encoding="utf-8")
            more.append(f"dataset.{key}={home / key}.jsonl")
        started = time.process_time()
        run = nlpexp.train(
            f"task={case.task}", *more, *case.overrides, *overrides, f"seed={draw}", f"run_dir={home / 'run'}"
        )
        score = run.metrics["test"][case.metric]
        # A run that makes no use of its pool is its own rival.
        rival = run.baselines.get(case.rival, run.metrics)["test"][case.metric]
        record.write_text(json.dumps({"score": score, "rival": rival, "seconds": time.process_time() - started}))
    return json.loads(record.read_text())


def line(case: Case, draws: Sequence[dict[str, float]]) -> list[str]:
    score, rival, seconds = (fmean(draw[key] for draw in draws) for key in ("score", "rival", "seconds"))
    gains = ", ".join(f"{100 * (draw['score'] - draw['rival']):+.1f}" for draw in draws)
    return [case.name, f"{score:.3f}", f"{rival:.3f}", f"{100 * (score - rival):+.1f}", gains, f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=("dev", "test"), default="test")
    parser.add_argument("--only", nargs="+", choices=[case.name for case in CASES])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("overrides", nargs="*", help="for every run")
    options = parser.parse_intermixed_args()
    folder = Path("sweeps/unlabelled", f"{options.on}-{digest(options.overrides)[:8]}")
    lines = [["Case", "With the pool", "Without", "Gain", "In each draw", "Seconds of CPU"]]
    for case in CASES:
        if not options.only or case.name in options.only:
            draws = range(1, options.draws + 1)
            lines.append(line(case, [trained(case, options.on, draw, folder, options.overrides) for draw in draws]))
    print(markdown_table(lines))


if __name__ == "__main__":
    main()
