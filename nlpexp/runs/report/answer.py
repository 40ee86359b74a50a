"""What a report opens with: the best system, and the score to believe of it."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nlpexp.runs.report import comparing, intervals, ranges
from nlpexp.runs.report.results import Result
from nlpexp.runs.scores import statistics

Row = dict[str, Any]


def best_first(rows: Sequence[Row], first: Result) -> tuple[list[int], str]:
    """The systems' positions, and the split that orders them. That is dev wherever it can be: test decides nothing."""
    key, split = ("dev", "dev") if all(row["dev"] is not None for row in rows) else ("mean", first.split)
    sign = -1 if first.summary["higher_is_better"] else 1
    return sorted(range(len(rows)), key=lambda index: sign * rows[index][key]), split


def ranking_sentence(ranked: Sequence[Row], split: str, first: Result) -> str:
    (best, second, *_), metric, key = ranked, first.metric, "dev" if split == "dev" else "mean"
    if abs(best[key] - second[key]) < 1e-9:
        said = f"{best['label']} and {second['label']} share the best {split} {metric}, {best[key]:.4f}."
    else:
        said = (
            f"{best['label']} has the best {split} {metric} of {len(ranked)} systems, {best[key]:.4f}, and "
            f"{second['label']} is second, with {second[key]:.4f}."
        )
    top = (max if first.summary["higher_is_better"] else min)(ranked, key=lambda row: row["mean"])
    if abs(top["mean"] - best["mean"]) > 1e-9:
        said += f" On test {top['label']} scores best, but to choose by test would flatter it."
    return said


def stored_interval(runs: Sequence[Result]) -> list[float] | None:
    """That of their estimates."""
    ends = [[run.metrics["estimate"].get(f"{end}/{run.metric}") for run in runs] for end in ("low", "high")]
    return None if None in ends[0] else [fmean(end or 0 for end in some) for some in ends]


def is_its_estimate(runs: Sequence[Result]) -> bool:
    """Whether the rows of the table chose nothing, although they are dev's."""
    return all(
        run.split == "dev" and run.metrics.get("estimate", {}).get(run.metric) == run.score("dev") for run in runs
    )


def believed(runs: Sequence[Result], row: Row) -> Row:
    """The score to expect on new rows, of the system with these runs and this row of the table."""
    first, size = runs[0], len(runs[0].review)
    found = {"split": first.split, "value": row["mean"], "interval": row["interval"]}
    rows = f"{size:,}" if size else "the"

    def has(split: str) -> bool:
        return all(first.metric in run.metrics.get(split, ()) for run in runs)

    def mean(split: str) -> Row:
        return {"split": split, "value": fmean(run.score(split) for run in runs)}

    if first.fold is not None:
        return found | {"source": "on rows that were held out, fold by fold"}
    if has("test_unseen"):
        source = "on the test rows that are no copies of training rows"
        return mean("test_unseen") | {"interval": _without_copies(runs), "source": source}
    if size and all(line.get("copy") for line in first.review):
        return found | {"source": f"on {rows} rows that are all copies of training rows. It says nothing of new ones"}
    if first.split == "test":
        return found | {"source": f"on {rows} test rows"}
    if is_its_estimate(runs):
        return found | {
            "split": "estimate",
            "source": f"on {rows} held-out rows that trained nothing and chose nothing",
        }
    if has("estimate"):
        source = "on held-out rows that trained nothing and chose nothing"
        return mean("estimate") | {"interval": stored_interval(runs), "source": source}
    return found | {"source": f"on {rows} dev rows, which may have chosen the checkpoint. Expect less of new rows"}


def _without_copies(runs: Sequence[Result]) -> list[float] | None:
    first, formula = runs[0], str(runs[0].summary.get("formula"))
    kept = [index for index in range(len(first.review)) if not any(run.review[index].get("copy") for run in runs)]
    if not comparing.can_resample(runs, formula, [len(kept)]) or len(kept) == len(first.review):
        return None
    scores = [run.score("test_unseen") for run in runs]
    [sample] = comparing.samples_of([scores], [[run.tallies[kept] for run in runs]], formula)
    estimate = statistics.mean(sample) if len(runs) > 1 else statistics.over_examples(sample)
    estimate = intervals.of_score(estimate, ranges.range_of(first.metric, scores), len(kept))
    return None if estimate.low is None or estimate.high is None else [estimate.low, estimate.high]
