"""From run folders to the report's content, which `report.json` holds as it is."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nlpexp.runs.scores import statistics
from nlpexp.studies import ranges
from nlpexp.studies.report import comparing, naming
from nlpexp.studies.report.baselines import baseline_rows
from nlpexp.studies.report.changes import changes
from nlpexp.studies.report.grouping import Block, System, group
from nlpexp.studies.report.results import find_results, gather_results, read_history

FORMAT_VERSION = 1
CURVE_POINTS = 100
COVERAGE, ERRORS, SPEAKER, CONFUSIONS = "accuracy_at_coverage/", "errors/", "_by_speaker/", "confusions/"


def analyse(
    folder: Path, baseline: str | None, tune: Sequence[str], names: Sequence[str], runs: Sequence[Path]
) -> dict[str, Any]:
    """Of the `runs`, which may be sweeps too, or else of those in `folder`."""
    results, left_out = gather_results(runs, folder) if runs else find_results(folder)
    blocks, given = group(results, tune), naming.given_names(names)
    known = [system.name for block in blocks for system in block.systems]
    for label, wanted in given.items():
        naming.require_known(f"For the name {label},", wanted, known)
    if baseline := given.get(baseline or "", baseline):
        naming.require_known("The baseline", baseline, known)
    used = {run for block in blocks for system in block.systems for run in system.runs}
    for run in (run for run in results if run not in used):
        if twin := next((other for other in used if (other.draw, other.settings) == (run.draw, run.settings)), None):
            left_out[run.name] = f"repeats {twin.name}"
    tables = [_table(block, baseline, given) for block in blocks]
    return {"format_version": FORMAT_VERSION, "name": folder.resolve().name, "tables": tables, "left_out": left_out}


def _table(block: Block, wanted: str | None, given: Mapping[str, str]) -> dict[str, Any]:
    systems = sorted(block.systems, key=lambda system: not (wanted and naming.matches(wanted, system.name)))
    for system, label in zip(systems, naming.labels([system.name for system in systems], given), strict=True):
        system.label = label
    base, runs = systems[0], [run for system in systems for run in system.runs]
    first, formula = runs[0], str(runs[0].summary.get("formula"))
    # A task that gives no tallies is compared on its seeds alone.
    tallied = comparing.can_resample(runs, formula, (len(run.review) for run in runs))
    samples = [
        comparing.sample_of(
            [run.score(run.split) for run in system.runs],
            [[row["tallies"] for row in run.review] for run in system.runs] if tallied else None,
            formula,
        )
        for system in systems
    ]
    rows = [_row(system, sample) for system, sample in zip(systems, samples, strict=True)]
    gaps = [_gap(system, sample, base, samples[0]) for system, sample in zip(systems[1:], samples[1:], strict=True)]
    level, higher = comparing.correct(gaps), first.summary["higher_is_better"]
    for system, row, gap in zip(systems[1:], rows[1:], gaps, strict=True):
        fewer = min(system.runs, base.runs, key=len)
        labels = system.label, base.label
        row["comparison"] = comparing.verdict(labels, first.metric, gap, level, higher_is_better=higher, runs=fewer)
        row["comparison"] |= changes(system, base) if tallied else {}
    return {
        "title": block.title,
        "metric": first.metric,
        "higher_is_better": higher,
        "directions": first.directions,
        "split": first.split,
        "folds": None if first.fold is None else len({run.fold for run in runs}),
        "dev_selected": any(run.summary.get("select", "best") == "best" for run in runs),
        "resamples_examples": tallied,
        "caveat": first.caveat,
        "baseline": base.name,
        "systems": rows,
        "baselines": baseline_rows(systems),
    }


def _gap(system: System, sample: statistics.Sample, base: System, other: statistics.Sample) -> statistics.Estimate:
    if base.runs[0].fold is None:
        return statistics.difference(sample, other, paired_seeds=_share_draws(system, base))
    folds, others = comparing.by_fold(system.runs, sample.scores), comparing.by_fold(base.runs, other.scores)
    paired = [score - others[fold] for fold, score in folds.items() if fold in others]
    return statistics.over_folds(paired or [fmean(folds.values()) - fmean(others.values())])


def _share_draws(system: System, base: System) -> bool:
    """Whether each seed drew one sample of the training data for both."""
    draws = [[run.data["train"] for run in side.runs] for side in (system, base)]
    return draws[0] == draws[1] and len(set(draws[0])) > 1


def _row(system: System, sample: statistics.Sample) -> dict[str, Any]:
    runs, estimate = system.runs, statistics.mean(sample)
    if runs[0].fold is not None:
        estimate = statistics.over_folds(list(comparing.by_fold(runs, sample.scores).values()))
    bounds = ranges.range_of(runs[0].metric, sample.scores.tolist())
    estimate = ranges.of_score(estimate, bounds, len(runs[0].review))
    scores = [run.metrics[run.split] for run in runs]
    means = {name: fmean(row[name] for row in scores) for name in scores[0] if all(name in row for row in scores)}
    histories = [read_history(run.folder) for run in runs]
    return {
        "name": system.name,
        "label": system.label,
        "chosen": system.chosen,
        "settings_tried": system.tried,
        "runs": [run.name for run in runs],
        "n": len(runs),
        "scores": sample.scores.tolist(),
        "mean": estimate.value,
        "std": stdev(sample.scores.tolist()) if len(runs) > 1 else None,
        "interval": None if estimate.low is None else [estimate.low, estimate.high],
        "dev": fmean(run.score("dev") for run in runs) if all("dev" in run.metrics for run in runs) else None,
        "trainable_parameters": runs[0].summary["trainable_parameters"],
        "seconds": fmean(run.summary["update_seconds"] for run in runs),
        "other_scores": {name: value for name, value in means.items() if "/" not in name},
        "spreads": {name: stdev(row[name] for row in scores) for name in means if len(runs) > 1 and _is_shown(name)},
        "f1_by_label": {name[3:]: value for name, value in means.items() if name.startswith("f1/")},
        "by_speaker": {name.partition(SPEAKER)[2]: value for name, value in means.items() if SPEAKER in name},
        "confusions": _confusions(scores),
        "errors_by_kind": {k.removeprefix(ERRORS): value for k, value in means.items() if k.startswith(ERRORS)},
        "coverage_curve": [[float(k.removeprefix(COVERAGE)), v] for k, v in means.items() if k.startswith(COVERAGE)],
        "loss_curve": _curve([(row["step"], row["loss"]) for rows in histories for row in rows if "lr" in row]),
        "dev_curve": _curve([(r["step"], r["dev"][runs[0].metric]) for rows in histories for r in rows if "dev" in r]),
        "comparison": None,
    }


def _curve(points: list[tuple[int, float]]) -> list[list[float]]:
    """The mean over the seeds, and over neighbouring updates where there are many."""
    if not points:
        return []
    steps, values = np.array(points).T
    distinct, bins = np.unique(steps, return_inverse=True)
    bins //= -(-len(distinct) // CURVE_POINTS)
    sums = np.stack([np.bincount(bins, side) for side in (steps, values)], 1)
    return (sums / np.bincount(bins)[:, None]).round(6).tolist()


def _is_shown(score: str) -> bool:
    return "/" not in score or score.startswith("f1/")


def _confusions(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each run lists its commonest. A count is the mean over the runs that list it."""
    names = dict.fromkeys(name for row in scores for name in row if name.startswith(CONFUSIONS))
    means = {name.removeprefix(CONFUSIONS): fmean(row[name] for row in scores if name in row) for name in names}
    return dict(sorted(means.items(), key=lambda item: -item[1]))
