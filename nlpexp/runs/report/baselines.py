"""The rows of a table for the cheap methods that its runs had to beat."""

from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from nlpexp.runs.report import comparing
from nlpexp.runs.report.grouping import System, grouped
from nlpexp.runs.scores import statistics


def baseline_rows(systems: Sequence[System]) -> list[dict[str, Any]]:
    """A baseline is fitted on train, so it has a row for each training set. Every system on that set is tested."""
    groups = grouped(systems, lambda system: frozenset(run.data["train"] for run in system.runs))
    rows, tests = [], []
    for group in groups:
        for method in dict.fromkeys(name for system in group for name in system.runs[0].summary.get("baselines", ())):
            rivals = [system for system in group if _has(system, method)]
            if rivals:
                rows.append(row := _row(method, rivals[0], f" for {group[0].name}" if len(groups) > 1 else ""))
                row["label"] = f"baseline {method}" + (f" for {group[0].label}" if len(groups) > 1 else "")
                tests += [(row, system, _gap(system, method, row)) for system in rivals]
    level = comparing.correct([gap for _, _, gap in tests])
    for row, system, gap in tests:
        names, higher = (system.label, f"the baseline {row['method']}"), row["higher_is_better"]
        found = comparing.verdict(names, row["metric"], gap, level, higher_is_better=higher, runs=system.runs)
        row["comparisons"].append({"system": system.name} | found)
    return rows


def _has(system: System, method: str) -> bool:
    """On one score, in all its runs."""
    metrics = {run.summary.get("baselines", {}).get(method, {}).get("metric") for run in system.runs}
    return len(metrics) == 1 and all(
        metrics <= run.baselines.get(method, {}).get(run.split, {}).keys() for run in system.runs
    )


def _row(method: str, system: System, suffix: str) -> dict[str, Any]:
    about = system.runs[0].summary["baselines"][method]
    fits = list({run.data["train"]: run.baselines[method][run.split] for run in system.runs}.values())
    scores = [fit[about["metric"]] for fit in fits]
    return about | {
        "name": f"baseline {method}{suffix}",
        "method": method,
        "n": len(scores),
        "mean": fmean(scores),
        "std": stdev(scores) if len(scores) > 1 else None,
        "other_scores": {
            name: fmean(fit[name] for fit in fits) for name in fits[0] if all(name in fit for fit in fits)
        },
        "comparisons": [],
    }


def _gap(system: System, method: str, row: dict[str, Any]) -> statistics.Estimate:
    """The system's score less the baseline's. Each run is paired with the baseline that was fitted on its own rows."""
    runs, metric, formula = system.runs, row["metric"], row["formula"]
    gaps = [run.metrics[run.split][metric] - run.baselines[method][run.split][metric] for run in runs]
    if runs[0].fold is not None:
        return statistics.over_folds(list(comparing.by_fold(runs, gaps).values()))
    stored = [run.baseline_tallies(method) for run in runs]
    if not comparing.can_resample(runs, formula, map(len, stored)):
        return statistics.mean(*comparing.samples_of([gaps], None, formula))
    tallies = [[[line[side] for line in lines] for lines in stored] for side in ("run", "tallies")]
    of_runs, other = comparing.samples_of([gaps, gaps], tallies, formula)
    sample = statistics.Sample(of_runs.scores, of_runs.resampled - other.resampled)
    return statistics.mean(sample) if len(runs) > 1 else statistics.over_examples(sample)
