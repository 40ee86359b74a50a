"""From run folders to the report's content, which `report.json` holds as it is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from nlpexp.runs.report import answer, comparing, intervals, naming, ranges
from nlpexp.runs.report.baselines import baseline_rows
from nlpexp.runs.report.changes import changes
from nlpexp.runs.report.grouping import Block, System, group
from nlpexp.runs.report.results import Result, read_history
from nlpexp.runs.scores import statistics

FORMAT_VERSION = 1
CURVE_POINTS = 100
COVERAGE, ERRORS, SPEAKER, CONFUSIONS = "accuracy_at_coverage/", "errors/", "_by_speaker/", "confusions/"


@dataclass
class Analysis:
    content: dict[str, Any]
    featured: list[Sequence[Result]]
    """For each table, the best system's best run, with its other folds."""


def analyse(
    folder: Path,
    results: Sequence[Result],
    left_out: dict[str, str],
    baseline: str | None = None,
    tune: Sequence[str] = (),
    names: Sequence[str] = (),
) -> Analysis:
    blocks, given = group(results, tune), naming.given_names(names)
    known = [system.name for block in blocks for system in block.systems]
    for label, wanted in given.items():
        naming.require_known(f"For the name {label},", wanted, known)
    methods = sorted({method for run in results for method in run.summary.get("baselines", ())})
    if (baseline := given.get(baseline or "", baseline)) and baseline not in methods:
        naming.require_known("The baseline", baseline, [*known, *methods])
    used = {run for block in blocks for system in block.systems for run in system.runs}
    for run in (run for run in results if run not in used):
        if twin := next((other for other in used if (other.draw, other.settings) == (run.draw, run.settings)), None):
            left_out[run.name] = f"repeats {twin.name}"
    tables = [_table(block, baseline, given) for block in blocks]
    content = {"format_version": FORMAT_VERSION, "name": folder.resolve().name, "tables": tables, "left_out": left_out}
    return Analysis(content, [_featured(block, table) for block, table in zip(blocks, tables, strict=True)])


def _featured(block: Block, table: dict[str, Any]) -> list[Result]:
    runs = next(system.runs for system in block.systems if system.name == table["best"]["name"])
    best = runs[0]
    if best.fold is None and all("dev" in run.metrics for run in runs):
        best = (max if table["higher_is_better"] else min)(runs, key=lambda run: run.score("dev"))
    return [run for run in runs if run.seed == best.seed]


def _table(block: Block, wanted: str | None, given: Mapping[str, str]) -> dict[str, Any]:
    systems = sorted(block.systems, key=lambda system: not (wanted and naming.matches(wanted, system.name)))
    for system, label in zip(systems, naming.labels([system.name for system in systems], given), strict=True):
        system.label = label
    base, runs = systems[0], [run for system in systems for run in system.runs]
    first, formula = runs[0], str(runs[0].summary.get("formula"))
    # A task that gives no tallies is compared on its seeds alone.
    tallied = comparing.can_resample(runs, formula, (len(run.review) for run in runs))
    samples = comparing.samples_of(
        [[run.score(run.split) for run in system.runs] for system in systems],
        [[run.tallies for run in system.runs] for system in systems] if tallied else None,
        formula,
    )
    rows = [_row(system, sample) for system, sample in zip(systems, samples, strict=True)]
    gaps = [_gap(system, sample, base, samples[0]) for system, sample in zip(systems[1:], samples[1:], strict=True)]
    level, higher = comparing.correct(gaps), first.summary["higher_is_better"]
    for system, row, gap in zip(systems[1:], rows[1:], gaps, strict=True):
        row["comparison"] = _verdict(system, base, gap, level) | (changes(system, base) if tallied else {})
    order, chosen_on = answer.best_first(rows, first)
    best = {key: rows[order[0]][key] for key in ("name", "label")} | {"chosen_on": chosen_on}
    best |= {"believed": answer.believed(systems[order[0]].runs, rows[order[0]])}
    best |= dict.fromkeys(["second", "sentence", "comparison"])
    if len(order) > 1:
        top, second = order[:2]
        if top and second:
            gap, level = _gap(systems[top], samples[top], systems[second], samples[second]), statistics.LEVEL
        else:  # it has been tested above, and must not get another p
            gap = gaps[top - 1] if top else _turned(gaps[second - 1])
        best["second"], best["comparison"] = systems[second].name, _verdict(systems[top], systems[second], gap, level)
        best["sentence"] = answer.ranking_sentence([rows[index] for index in order], chosen_on, first)
    baselines = baseline_rows(systems)
    is_method = not (wanted and naming.matches(wanted, base.name)) and any(row["method"] == wanted for row in baselines)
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
        "baselines": baselines,
        "against": wanted if is_method else None,
        "best": best,
    }


def _verdict(system: System, other: System, gap: statistics.Estimate, level: float) -> dict[str, Any]:
    fewer = min(system.runs, other.runs, key=len)
    names, higher = (system.label, other.label), fewer[0].summary["higher_is_better"]
    return comparing.verdict(names, fewer[0].metric, gap, level, higher_is_better=higher, runs=fewer)


def _turned(gap: statistics.Estimate) -> statistics.Estimate:
    low, high = (None if end is None else -end for end in (gap.high, gap.low))
    return replace(gap, value=-gap.value, low=low, high=high)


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


def _estimate(runs: Sequence[Result], sample: statistics.Sample) -> statistics.Estimate:
    first, is_resampled = runs[0], sample.resampled.shape[1] > 1
    examples = len(first.review) if is_resampled else 0
    if first.fold is not None:
        estimate = statistics.over_folds(list(comparing.by_fold(runs, sample.scores).values()))
        examples = sum(len(run.review) for run in runs if run.seed == first.seed)
    elif len(runs) > 1 or not is_resampled:
        estimate = statistics.mean(sample)
    elif answer.is_its_estimate(runs) and (ends := answer.stored_interval(runs)):
        return statistics.Estimate(first.score("dev"), ends[0], ends[1])  # as the run's closing lines have it
    else:
        estimate = statistics.over_examples(sample)
    return intervals.of_score(estimate, ranges.range_of(first.metric, sample.scores.tolist()), examples)


def _row(system: System, sample: statistics.Sample) -> dict[str, Any]:
    runs, estimate = system.runs, _estimate(system.runs, sample)
    scores = [run.metrics[run.split] for run in runs]
    means = {name: fmean(row[name] for row in scores) for name in scores[0] if all(name in row for row in scores)}
    histories = [read_history(run.folder) for run in runs]
    return {
        "name": system.name,
        "label": system.label,
        "chosen": system.chosen,
        "settings_tried": len(system.tried),
        "tried": system.tried,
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
        "f1_by_field": {name[9:]: value for name, value in means.items() if name.startswith("field_f1/")},
        "by_speaker": {name.partition(SPEAKER)[2]: value for name, value in means.items() if SPEAKER in name},
        "confusions": _confusions(scores),
        "errors_by_kind": {k.removeprefix(ERRORS): value for k, value in means.items() if k.startswith(ERRORS)},
        "coverage_curve": [[float(k.removeprefix(COVERAGE)), v] for k, v in means.items() if k.startswith(COVERAGE)],
        "loss_curve": _curve([(row["step"], row["loss"]) for rows in histories for row in rows if "lr" in row]),
        "dev_curve_of": (watched := runs[0].summary.get("selector", runs[0].metric)),
        "dev_curve": _curve([(r["step"], r["dev"][watched]) for rows in histories for r in rows if "dev" in r]),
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
