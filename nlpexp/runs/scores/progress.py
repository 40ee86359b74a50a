"""For the daily loop: what changed since the last run, what more labels would give, and what training on has cost."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.config.compose import differences
from nlpexp.config.stored import StoredRun
from nlpexp.errors import UserError
from nlpexp.inference.export.checked import DEV_ROWS
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictor import Predictor
from nlpexp.io.files import read_json
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.scores import statistics
from nlpexp.runs.scores.estimate import ESTIMATE, groups_of, tallies_of
from nlpexp.tasks.base import Task
from nlpexp.tasks.shapes import Scores
from nlpexp.training.inference import Predicted

log = logging.getLogger(__name__)

NEWEST_SEARCHED = 50
LEAST_SHARED = 10  # rows
LABELS_NAMED = 5
LEAST_SUPPORT = 3  # of a label, to say anything of it
SMALL_GAIN = 0.02  # of a score between 0 and 1
FADED = 0.15  # of a label's F1


def _rows(file: Path) -> list[dict[str, Any]]:
    with file.open(encoding="utf-8", errors="replace", newline="\n") as lines:
        return list(map(json.loads, lines))


def _last_run(prepared: Prepared, folder: Path) -> Path | None:
    """The newest finished run beside this one that has its settings, and other data."""
    finished = sorted(folder.parent.glob("*/metrics.json"), key=lambda file: -file.stat().st_mtime_ns)
    data = read_json(folder / "environment.json")["data"]
    for other in (file.parent for file in finished[:NEWEST_SEARCHED]):
        if not (file := other / "environment.json").is_file() or read_json(file).get("data") == data:
            continue  # as in a sweep, whose configs would take seconds to read
        stored = StoredRun.read(other)
        if stored and not differences(stored.essentials, prepared.spec.essentials).keys() - prepared.data_keys:
            return other
    return None


def since_last_run(prepared: Prepared, folder: Path) -> dict[str, Any] | None:
    """The paired test on the rows that both runs held out with the same answer. None if there are too few."""
    try:
        if prepared.source.folds or not (last := _last_run(prepared, folder)):
            return None
        if read_json(last / "summary.json")["metric"] != prepared.metric:
            return None
        for split in (ESTIMATE, "test"):
            files = [run / "predictions" / f"{split}_review.jsonl" for run in (folder, last)]
            if all(file.exists() for file in files):
                now, before = ({(row["text"], row["expected"]): row["tallies"] for row in _rows(f)} for f in files)
                if len(shared := [key for key in now if key in before]) >= LEAST_SHARED:
                    return {"run": last.name} | _compared(
                        prepared, [[side[key] for key in shared] for side in (now, before)]
                    )
    except (UserError, OSError, ValueError, KeyError) as error:  # a neighbour is no part of this run
        log.warning("This run cannot be compared with the last one: %s", error)
    return None


def _compared(prepared: Prepared, sides: Sequence[Sequence[Any]]) -> dict[str, Any]:
    metric, formula = prepared.metric, prepared.task.formula(prepared.metric)
    now, before = (np.array(side, float) for side in sides)
    gain = statistics.paired(formula, now, before)
    verdict = "that is within chance"
    if gain.p is not None and gain.p < statistics.LEVEL:
        verdict = f"this run is {'better' if (gain.value > 0) == prepared.task.metrics()[metric] else 'worse'}"
    sentence = (
        f"On the {len(now):,} rows that it and the last run of this command both held out, {metric} went from "
        f"{statistics.score_of(formula, before):.3f} to {statistics.score_of(formula, now):.3f}: {verdict} "
        f"(p = {gain.p:.2g})."
    )
    return {"rows": len(now), "difference": gain.value, "p": gain.p, "sentence": sentence}


def _by_label(scores: Scores) -> dict[str, float]:
    """F1, of the labels that have enough rows."""
    labels = (name.removeprefix("f1/") for name in scores if name.startswith("f1/"))
    return {label: scores[f"f1/{label}"] for label in labels if scores.get(f"support/{label}", 0) >= LEAST_SUPPORT}


def learning_curve(task: Task, metric: str, half: Predicted, full: Predicted) -> dict[str, Any] | None:
    """From one model's rows, and those of models with about twice its training rows."""
    fewer, more = (score_labelled(task, side.records, side.rows) for side in (half, full))
    tallies = [tallies_of(task, side, metric) for side in (full, half)]
    if not len(tallies[0]) or metric not in fewer.keys() & more.keys():
        return None
    gain = statistics.paired(task.formula(metric), tallies[0], tallies[1], groups_of(task, full.records))
    sign = 1 if task.metrics()[metric] else -1
    least, most = sorted(sign * (end or 0) for end in (gain.low, gain.high))
    before, after = _by_label(fewer), _by_label(more)
    rising = sorted((label for label in after if before[label] < after[label] < 1), key=after.__getitem__)
    if least > 0:
        verdict = "More labels are likely to help"
    elif most <= SMALL_GAIN:
        verdict, rising = "More labels are unlikely to help much", []
    elif sign * gain.value > 0:
        verdict = "More labels may help"
    else:
        verdict, rising = "These rows are too few to tell whether more labels would help", []
    labels = rising[:LABELS_NAMED]
    named = f" Weakest among the labels that are still gaining: {', '.join(labels)}." if labels else ""
    sentence = (
        f"{verdict}: twice the rows took {metric} from {fewer[metric]:.3f} to {more[metric]:.3f} "
        f"(p = {gain.p:.2g}).{named}"
    )
    return {"half": fewer[metric], "full": more[metric], "p": gain.p, "labels": labels, "sentence": sentence}


def faded_labels(parent: Path, predictor: Predictor) -> Iterator[str]:
    """A caution, if the model has lost labels on the dev rows that `init_from` kept. Call it on every process."""
    try:
        before: Mapping[str, float] = _by_label(read_json(parent / "metrics.json").get("dev", {}))
        after = _by_label(predictor.evaluate(_rows(parent / DEV_ROWS))) if before else {}
    except (UserError, OSError, ValueError) as error:
        yield f"Whether the labels of {parent} have faded could not be measured: {error}"
        return
    losses = {label: before[label] - after[label] for label in before if label in after}
    if faded := sorted((label for label in losses if losses[label] > FADED), key=lambda label: -losses[label]):
        shown = ", ".join(f"{label} from {before[label]:.2f} to {after[label]:.2f}" for label in faded[:LABELS_NAMED])
        yield (
            f"On the rows of {parent}, the F1 of {len(faded):,} of its labels has fallen: {shown}. "
            "Add some of its training rows to this run's."
        )
