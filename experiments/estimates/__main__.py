"""Does a small run's estimate hold? `python -m experiments.estimates [--on dev] [--only frozen|tuned|time]`.

Each draw is trained with nothing but its task and its file, and then scored on rows that the run has never met.
The same command resumes, so after a change of code, delete `sweeps/estimates`.
"""

import argparse
import json
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import nlpexp
from experiments.defaults.works import WORKS, Work
from nlpexp.config.compose import slug
from nlpexp.data.cache import default_cache_dir
from nlpexp.inference.assembly import keep_lower_layers
from nlpexp.io.escaping import markdown_table

SETS = ("clinc150", "tweet_emotion", "sst2")
SIZES = (100, 100, 110, 130, 150, 170, 200, 250, 350, 600)
TEST_ROWS = 1000


def drawn(name: str, rows: int, draw: int) -> Work:
    work = next(work for work in WORKS if work.name == name)
    return replace(work, rows=rows, draw=draw, by_class=False, most_held_out=TEST_ROWS)


FROZEN = [drawn(name, rows, draw) for draw, rows in enumerate(SIZES, 10) for name in SETS]
TUNED = [drawn(name, rows, draw) for draw, rows in enumerate((100, 200), 30) for name in SETS]
TIMED = [TUNED[1], drawn("crossner literature", 100, 30)]


def played(work: Work, scored_on: str, *overrides: str) -> dict[str, Any]:
    home = Path("sweeps/estimates", scored_on, slug(f"{work.name}-{work.rows}-{work.draw}"))
    folder = home / slug("-".join(["run", *overrides]))
    if not (record := folder.with_name(f"{folder.name}.json")).exists():
        work.write(home, scored_on)
        started = time.process_time()
        run = nlpexp.train(f"task={work.task}", *overrides, f"run_dir={folder}", train=home / "train.jsonl")
        result = {"seconds": time.process_time() - started, "estimate": run.metrics.get("estimate")}
        if run.metrics:
            predictor = nlpexp.load(folder)
            # A frozen model's draws share their test rows, which then pass its lower layers only once.
            keep_lower_layers(predictor.model, default_cache_dir(), 2, across_epochs=False)
            result["test"] = predictor.evaluate(home / "test.jsonl")
        record.write_text(json.dumps(result))
    return json.loads(record.read_text())


def agreement(title: str, works: Sequence[Work], results: Sequence[dict[str, Any]]) -> list[str]:
    gaps, held = [], 0
    for work, result in zip(works, results, strict=True):
        estimate, score = result["estimate"], result["test"][work.metric]
        gaps.append(100 * (estimate[work.metric] - score))
        held += estimate[f"low/{work.metric}"] <= score <= estimate[f"high/{work.metric}"]
    errors = [result["test"]["calibration_error"] for result in results if "calibration_error" in result["test"]]
    calibration = f"{fmean(errors):.3f}" if errors else ""
    return [title, f"{fmean(gaps):+.1f}", f"{fmean(map(abs, gaps)):.1f}", f"{held} of {len(gaps)}", calibration]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=("dev", "test"), default="test")
    parser.add_argument("--only", choices=("frozen", "tuned", "time"))
    options = parser.parse_args()
    rows = [["Runs", "Estimate less test, in points", "Without its sign", "Interval holds test", "Calibration error"]]
    if options.only in (None, "frozen"):
        results = [played(work, options.on, "adapter=none") for work in FROZEN]
        rows += [
            agreement(f"adapter=none, {name}", FROZEN[n :: len(SETS)], results[n :: len(SETS)])
            for n, name in enumerate(SETS)
        ]
        rows.append(agreement("adapter=none, all", FROZEN, results))
    if options.only in (None, "tuned"):
        rows.append(agreement("the default adapter", TUNED, [played(work, options.on) for work in TUNED]))
    times = [["Work", "Rows", "Seconds of CPU", "With dataset.dev_share=0", "Ratio"]]
    if options.only in (None, "time"):
        for work in TIMED:
            whole, plain = (played(work, options.on, *more)["seconds"] for more in ([], ["dataset.dev_share=0"]))
            times.append([work.name, str(work.rows), f"{whole:.0f}", f"{plain:.0f}", f"{whole / plain:.2f}"])
        rows.append(agreement("a tagger", TIMED[1:], [played(TIMED[1], options.on)]))
    print(text := f"# Estimates, against {options.on}\n\n{markdown_table(rows)}\n\n{markdown_table(times)}\n")
    if options.on == "test" and not options.only:
        Path(__file__).with_name("results.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
