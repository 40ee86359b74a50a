"""The scoreboard for defaults: `python -m experiments.defaults [--on dev] [--only NAME ...] [KEY=VALUE ...]`.

Each work is trained with nothing but its task and its file, and then with each rival model that the default did not
choose. The same command resumes, so after a change of code, delete `sweeps/defaults`.
Judge a change of a default `--on dev`; the table on test is only reported.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import nlpexp
from experiments.defaults.works import WORKS, Rows, Work
from nlpexp.config.compose import compose, digest, slug
from nlpexp.config.plan import Plan
from nlpexp.io.escaping import markdown_table
from nlpexp.models.choosing.candidates import Probe
from nlpexp.models.choosing.ranking import features
from nlpexp.models.pretrained import Pretrained

DEFAULT = "auto"
FROZEN = "multilingual_minilm_l12_v2"


def hub_id(model: str) -> str:
    return compose([f"model={model}"])["model"]["name"]


def trained(work: Work, model: str, home: Path, overrides: Sequence[str]) -> dict[str, Any]:
    record = home / f"{model}.json"
    if not record.exists():
        files = [f"dataset.{split}={home / split}.jsonl" for split in ("train", "test")]
        named, started = [] if model == DEFAULT else [f"model={model}"], time.perf_counter()
        run = nlpexp.train(f"task={work.task}", *files, *named, *overrides, f"run_dir={home / model}")
        result = {
            "model": Plan.read(run.folder).get("model.name"),
            "score": run.metrics["test"][work.metric],
            "baselines": {name: scores["test"].get(work.metric, 0) for name, scores in run.baselines.items()},
            "seconds": time.perf_counter() - started,
        }
        record.write_text(json.dumps(result))
    return json.loads(record.read_text())


def frozen(splits: dict[str, Rows], home: Path) -> float:
    """Logistic regression on an untuned multilingual encoder, with its penalty chosen on train."""
    from sklearn.linear_model import LogisticRegressionCV

    if not (record := home / "frozen.json").exists():
        model = Pretrained(name=hub_id(FROZEN))
        train, test = (
            features(model, [Probe(row["text"], [row["label"]]) for row in rows]) for rows in splits.values()
        )
        record.write_text(json.dumps(LogisticRegressionCV(cv=3, max_iter=1000).fit(*train).score(*test)))
    return json.loads(record.read_text())


def play(work: Work, scored_on: str, folder: Path, overrides: Sequence[str]) -> dict[str, Any]:
    splits = work.write(home := folder / slug(work.name), scored_on)
    default = trained(work, DEFAULT, home, overrides)
    if work.name.startswith("sib200"):
        default["baselines"]["frozen"] = frozen(splits, home)
    chosen = next((model for model in work.rivals if hub_id(model) == default["model"]), default["model"])
    rivals = {model: trained(work, model, home, overrides)["score"] for model in work.rivals if model != chosen}
    sizes = " / ".join(f"{len(rows):,}" for rows in splits.values())
    return default | {"name": work.name, "metric": work.metric, "sizes": sizes, "model": chosen, "rivals": rivals}


def report(results: Sequence[dict[str, Any]], scored_on: str) -> str:
    def listed(scores: dict[str, float]) -> str:
        return ", ".join(f"{name} {score:.3f}" for name, score in scores.items())

    gaps = [max([row["score"], *row["rivals"].values()]) - row["score"] for row in results]
    rows = [["Work", "Rows", "Default", "Score", "Seconds", "Other models", "Behind the best", "Baselines"]]
    for row, gap in zip(results, gaps, strict=True):
        cells = [
            row["name"],
            row["sizes"],
            row["model"],
            f"{row['metric']} {row['score']:.3f}",
            f"{row['seconds']:.0f}",
        ]
        rows.append([*cells, listed(row["rivals"]), f"{100 * gap:.1f}", listed(row["baselines"])])
    beaten = [row["name"] for row in results if row["score"] < max(row["baselines"].values())]
    verdict = (
        f"The default is {100 * fmean(gaps):.1f} points behind the best model of each work on average, and "
        f"{100 * max(gaps):.1f} at most. It is behind a baseline on {', '.join(beaten) or 'none'}."
    )
    return f"# The defaults, on {scored_on}\n\n{markdown_table(rows)}\n\n{verdict}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--on", choices=("dev", "test"), default="test")
    parser.add_argument("--only", nargs="+", choices=[work.name for work in WORKS])
    parser.add_argument("overrides", nargs="*", help="for every run, to try another default")
    options = parser.parse_intermixed_args()
    folder = Path("sweeps/defaults", f"{options.on}-{digest(options.overrides)[:8]}")
    works = [work for work in WORKS if not options.only or work.name in options.only]
    text = report([play(work, options.on, folder, options.overrides) for work in works], options.on)
    print(text)
    if options.on == "test" and not (options.only or options.overrides):
        Path(__file__).with_name("results.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()
