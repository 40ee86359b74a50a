"""The scores to expect on new rows: of rows that trained nothing and chose nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from nlpexp.data.rows import Record
from nlpexp.data.splitting.by_content import Groups, apart
from nlpexp.data.splitting.copies import Copies
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.scores import statistics
from nlpexp.tasks.base import Task
from nlpexp.tasks.shapes import Scores, labelled
from nlpexp.training.inference import Predicted

ESTIMATE, UNSEEN = "estimate", "_unseen"
SPREADS = 1.96  # for 95%
# Resampling the rows misses the luck of the trained model, and that folds share their training rows
# (Bates et al., 2021). experiments/estimates shows how often the widened interval holds.
WIDENING = 1.2
LEAST_SPREAD = 1.5  # in rows, so that a few rows without an error give no certainty


def unseen_rows(prepared: Prepared) -> dict[str, np.ndarray]:
    """For each of dev's and test's records: it is no copy of a row that trained this run, or `init_from`."""
    splits, text = prepared.splits, prepared.task.input_text
    if len(splits) == 1:
        return {}
    copies = Copies.among(map(text, chain.from_iterable(split.records for split in splits.values())))
    ends = np.cumsum([len(split.records) for split in splits.values()])
    has_trained = np.zeros(ends[-1], bool)
    has_trained[: ends[0]] = [not record.context for record in splits["train"].records]
    if prepared.trained_before is not None:
        has_trained |= np.isin(copies.fingerprints, prepared.trained_before)
    is_unseen = ~np.isin(copies.sets, copies.sets[has_trained])
    return dict(list(zip(splits, np.split(is_unseen, ends[:-1]), strict=True))[1:])


def only(predicted: Predicted, is_kept: np.ndarray) -> Predicted:
    return Predicted(apart(predicted.records, is_kept)[1], list(apart(predicted.rows, is_kept)[1]))


def tallies_of(task: Task, predicted: Predicted, metric: str) -> np.ndarray:
    """[labelled records, tallies]. Empty if the task has no `review`."""
    return np.array([review.tallies for review in task.review(*labelled(predicted.records, predicted.rows), metric)])


def groups_of(task: Task, records: Sequence[Record]) -> np.ndarray:
    """Of the labelled records. Copies are one piece of evidence, and are resampled as one."""
    return Groups.of([record for record in records if record.labelled], task.input_text, lambda _: None).of_rows


@dataclass
class Estimated:
    predicted: Predicted
    scores: Scores
    """With the ends of the main score's interval, as `low/<score>` and `high/<score>`."""

    @classmethod
    def of(cls, prepared: Prepared, task: Task, predicted: Predicted) -> "Estimated | None":
        metric = prepared.metric
        scores = score_labelled(task, predicted.records, predicted.rows, prepared.extra_metrics)
        if metric not in scores:
            return None
        if len(tallies := tallies_of(task, predicted, metric)):
            low, high = _interval(scores[metric], task.formula(metric), tallies, groups_of(task, predicted.records))
            if task.metrics()[metric] and scores[metric] <= 1:
                high = min(high, 1.0)
            scores |= {f"low/{metric}": low, f"high/{metric}": high}
        return cls(predicted, scores)


def _interval(value: float, formula: str, tallies: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    spread = WIDENING * statistics.resample(formula, [tallies], groups=groups).std()
    half = SPREADS * float(max(spread, LEAST_SPREAD / (groups.max() + 1) if abs(value) <= 1 else 0))
    lowest = -1.0 if formula in ("pearson", "spearman", "matthews") else 0.0 if value >= 0 else -np.inf
    return max(value - half, lowest), value + half


def what_to_believe(prepared: Prepared, metrics: Mapping[str, Scores], rows: Mapping[str, int]) -> str:
    """`rows` has the number of labelled rows behind each entry of `metrics`."""
    metric = prepared.metric
    scores = {name: found[metric] for name, found in metrics.items() if metric in found}
    if f"test{UNSEEN}" in scores:
        return (
            f"For new rows, believe test{UNSEEN}: {metric} {scores[f'test{UNSEEN}']:.3f}. The other "
            f"{rows['test'] - rows[f'test{UNSEEN}']:,} of test's {rows['test']:,} rows are copies of training rows."
        )
    if "test" in scores and rows.get(f"test{UNSEEN}") != 0:
        return f"For new rows, believe test: {metric} {scores['test']:.3f}, on {rows['test']:,} rows."
    if ESTIMATE in scores:
        ends = [metrics[ESTIMATE].get(f"{end}/{metric}") for end in ("low", "high")]
        interval = "" if None in ends else f" (95% interval {ends[0]:.3f} to {ends[1]:.3f})"
        return (
            f"For new rows, believe the estimate: {metric} {scores[ESTIMATE]:.3f}{interval}, on {rows[ESTIMATE]:,} "
            "held-out rows that chose nothing."
        )
    if not prepared.splits["train"].size:
        return (
            "There is no score yet, since no row of train has a label. To get one, label the rows that "
            "`nlpexp suggest` chooses, and add them as dataset.train; or give labelled rows as dataset.test."
        )
    if not prepared.source.dev_share and 0 not in rows.values():
        return "There is no score for new rows: dataset.dev_share=0 skips the estimate."
    if 0 in rows.values():
        return "Believe none of these scores for new rows: all the rows behind them are copies of training rows."
    return "There is no score for new rows, since too few can be held out. Add rows, or give dataset.test."
