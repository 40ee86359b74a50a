"""From run folders to the report's content, which `report.json` holds as it is."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nlpexp.errors import ConfigError, suggest
from nlpexp.studies import statistics
from nlpexp.studies.report import comparing
from nlpexp.studies.report.alike import judge_alike
from nlpexp.studies.report.baselines import baseline_rows
from nlpexp.studies.report.grouping import Block, System, group
from nlpexp.studies.report.results import find_results, read_history

FORMAT_VERSION = 1
EXAMPLES_SHOWN = 15
CURVE_POINTS = 100
COVERAGE, ERRORS, SPEAKER, CONFUSIONS = "accuracy_at_coverage/", "errors/", "_by_speaker/", "confusions/"


def analyse(folder: Path, baseline: str | None = None, tune: Sequence[str] = ()) -> dict[str, Any]:
    results, left_out = find_results(folder)
    judge_alike(results)
    blocks = group(results, tune)
    names = {system.name for block in blocks for system in block.systems}
    if baseline and not any(_matches(baseline, name) for name in names):
        raise ConfigError(f"The baseline {baseline} is none of the systems. {suggest(baseline, names)}")
    tables = [_table(block, baseline) for block in blocks]
    return {"format_version": FORMAT_VERSION, "name": folder.resolve().name, "tables": tables, "left_out": left_out}


def _matches(wanted: str, name: str) -> bool:
    """`lora`, `adapter=lora`, or several such, with commas or spaces between them."""
    parts = name.split()
    known = {*parts, *(part.partition("=")[2] for part in parts)}
    return wanted == name or set(wanted.replace(",", " ").split()) <= known


def _table(block: Block, wanted: str | None) -> dict[str, Any]:
    systems = sorted(block.systems, key=lambda system: not (wanted and _matches(wanted, system.name)))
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
    comparing.correct(gaps)
    score, higher = f"{first.split} {first.metric}", first.summary["higher_is_better"]
    for system, row, gap in zip(systems[1:], rows[1:], gaps, strict=True):
        fewer = min(system.runs, base.runs, key=len)
        row["comparison"] = comparing.verdict((system.name, base.name), score, gap, higher_is_better=higher, runs=fewer)
        row["comparison"] |= _changes(system, base) if tallied else {}
    return {
        "title": block.title,
        "metric": first.metric,
        "higher_is_better": higher,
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
    own, others = comparing.by_fold(system.runs, sample.scores), comparing.by_fold(base.runs, other.scores)
    paired = [score - others[fold] for fold, score in own.items() if fold in others]
    return statistics.over_folds(paired or [fmean(own.values()) - fmean(others.values())])


def _share_draws(system: System, base: System) -> bool:
    """Whether each seed drew one sample of the training data for both."""
    draws = [[run.data["train"] for run in side.runs] for side in (system, base)]
    return draws[0] == draws[1] and len(set(draws[0])) > 1


def _row(system: System, sample: statistics.Sample) -> dict[str, Any]:
    runs, estimate = system.runs, statistics.mean(sample)
    if runs[0].fold is not None:
        estimate = statistics.over_folds(list(comparing.by_fold(runs, sample.scores).values()))
    scores = [run.metrics[run.split] for run in runs]
    means = {name: fmean(own[name] for own in scores) for name in scores[0] if all(name in own for own in scores)}
    histories = [read_history(run.folder) for run in runs]
    return {
        "name": system.name,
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
    return (
        (np.stack([np.bincount(bins, side) for side in (steps, values)], 1) / np.bincount(bins)[:, None])
        .round(6)
        .tolist()
    )


def _changes(system: System, base: System) -> dict[str, Any]:
    """The examples on which it does better or worse than the baseline, over all seeds, the largest changes first."""
    own, other = (np.array([[row["merit"] for row in run.review] for run in side.runs]) for side in (system, base))
    gains = (own.mean(0) - other.mean(0)).round(9)

    def shown(index: int) -> dict[str, Any]:
        # From each side, the answer of the seed that is most like its mean.
        typical = [
            side.runs[np.abs(merits[:, index] - merits[:, index].mean()).argmin()].review[index]
            for side, merits in ((system, own), (base, other))
        ]
        return {key: typical[0][key] for key in ("id", "text", "expected", "found")} | {"baseline": typical[1]["found"]}

    changes: dict[str, Any] = {}
    for name, sign in (("fixed", 1), ("broken", -1)):
        order = [index for index in np.argsort(-sign * gains, kind="stable").tolist() if sign * gains[index] > 0]
        changes |= {f"{name}_count": len(order), name: list(map(shown, order[:EXAMPLES_SHOWN]))}
    return changes


def _confusions(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    """Each run lists its commonest. A count is the mean over the runs that list it."""
    names = dict.fromkeys(name for own in scores for name in own if name.startswith(CONFUSIONS))
    means = {name.removeprefix(CONFUSIONS): fmean(own[name] for own in scores if name in own) for name in names}
    return dict(sorted(means.items(), key=lambda item: -item[1]))
