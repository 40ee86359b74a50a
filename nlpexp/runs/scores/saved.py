"""Scoring a run's saved model, and writing what the run shows."""

import io
import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch

from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.data.splitting.by_content import apart
from nlpexp.data.spool import keep
from nlpexp.inference.assembly import keep_lower_layers
from nlpexp.inference.export.checked import DEV_ROWS, DEV_ROWS_KEPT
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictions import keep_rows, keep_vectors, reviews, write_rows
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.saved import SavedModel
from nlpexp.io.files import read_json
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.scores.baselines import Contest
from nlpexp.runs.scores.cross_fitting import CrossFit
from nlpexp.runs.scores.dev import Halves, dev_chooses, set_aside
from nlpexp.runs.scores.estimate import ESTIMATE, UNSEEN, Estimated, only, unseen_rows, what_to_believe
from nlpexp.runs.scores.progress import faded_labels, learning_curve, since_last_run
from nlpexp.runs.scores.traits import Explained, Traits, explain_errors, reported_split
from nlpexp.runs.teaching.trade import trade
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Doubting, Guessing
from nlpexp.tasks.shapes import Scores
from nlpexp.training.inference import Predicted
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.world import World

log = logging.getLogger(__name__)

SUSPECTS = "predictions/dev_suspects.jsonl"
TIMED_ROWS = 1000


def _saved_predictor(prepared: Prepared, folder: RunFolder, world: World, placement: InferencePlacement) -> Predictor:
    # A sharded model cannot split a batch that does not fit, so the key that the message names must count.
    max_tokens = min(prepared.task.predicted_tokens, prepared.settings.max_tokens) if placement.sharded else None
    predictor = Predictor(SavedModel.open(folder.model), world, max_tokens, placement=placement)
    predictor.inference.budget_key, predictor.inference.context_outputs = "trainer.max_tokens", {}
    keep_lower_layers(predictor.model, prepared.task.cache_dir, prepared.settings.layer_cache_gb, across_epochs=False)
    return predictor


def score_saved_model(
    prepared: Prepared, folder: RunFolder, world: World, placement: InferencePlacement, crossed: CrossFit | None
) -> dict[str, Scores]:
    predictor = _saved_predictor(prepared, folder, world, placement)
    task, contest = predictor.task, Contest(prepared, folder, world, placement)
    sheet = ScoreSheet(prepared, folder, task)

    def doubt(record: Record, outputs: Sequence[Any]) -> dict[str, Any]:
        return {"id": record.id} | asdict(cast(Doubting, task).doubt(record, outputs)) | {"place": record.place}

    def enter(name: str, predicted: Predicted, crossed: CrossFit | None = None) -> None:
        explained = crossed.explained if crossed else {}
        if name == reported_split(prepared) and not crossed:
            explained = explain_errors(predictor.inference, predicted.records, predicted.rows, prepared.metric)
        if scores := world.on_main(lambda: sheet.add(name, predicted, crossed, explained)):
            log.info("%s %s: %.4f", name, prepared.metric, scores.get(prepared.metric, float("nan")))
            contest.enter(name, predicted, scores, crossed)

    world.on_main(partial(_keep_rows_for_exports, prepared, folder, task))
    if crossed:
        enter("dev", crossed.predicted, crossed)
    for name, split in prepared.splits.items():
        if name != "train":
            is_fold = name == "dev" and prepared.source.folds and isinstance(task, Doubting)
            enter(
                name,
                replace(predictor.inference, note=doubt if is_fold else None).predict(split.records, split.examples),
            )
    faded = list(faded_labels(prepared.earlier.run, predictor)) if prepared.earlier else []
    verdict = contest.decide(faded)
    return world.on_main(lambda: sheet.conclude(verdict, crossed, world.device))


def _keep_rows_for_exports(prepared: Prepared, folder: RunFolder, task: Task) -> None:
    given = (prepared.splits.get("dev") or prepared.splits["train"]).records
    records = (
        keep(given, lambda record: not record.context) or (prepared.unlabelled or prepared.splits["train"]).records
    )
    keep_rows(folder, folder.path / DEV_ROWS, map(task.as_row, sample(records, size=DEV_ROWS_KEPT, seed=0)))


class ScoreSheet:
    """A run's scores and the files behind them. Only the main process calls its methods."""

    def __init__(self, prepared: Prepared, folder: RunFolder, task: Task) -> None:
        self.prepared, self.folder, self.task, self.place = prepared, folder, task, folder.path / "predictions"
        self.metrics: dict[str, Scores] = {}
        self.rows: dict[str, int] = {}
        """How many labelled ones are behind each entry, also where that is none."""
        self._estimated: Estimated | None = None

    @cached_property
    def _unseen(self) -> dict[str, np.ndarray]:
        return unseen_rows(self.prepared)

    def add(self, name: str, predicted: Predicted, crossed: CrossFit | None, explained: Explained) -> Scores:
        prepared, task = self.prepared, crossed.task if crossed else self.task
        if crossed:
            self._estimated = Estimated.of(prepared, task, predicted)
        elif name == "dev" and prepared.wants_estimate:
            self._estimate_from_dev(predicted)
        is_new = np.ones(len(predicted.records), bool)
        if not crossed:
            is_new = self._unseen[name][[not record.context for record in prepared.splits[name].records]]
        reviewed = list(reviews(self.task, predicted, prepared.metric))
        if reviewed and name == reported_split(prepared):
            traits, pairs = Traits(task, prepared.splits["train"].records), zip(predicted.records, is_new, strict=True)
            for row, (record, new) in zip(reviewed, (pair for pair in pairs if pair[0].labelled), strict=False):
                row |= traits.of(record, is_of_train=bool(crossed)) | ({} if new else {"copy": True})
                if (key := (record.place, record.id, row["found"])) in explained:
                    row["explanation"] = explained[key]
        self._write(name, predicted, reviewed)
        if not (scores := self._score(name, task, predicted)) or crossed:
            return scores
        unseen = only(predicted, is_new)
        if sum(record.labelled for record in unseen.records) < self.rows[name]:
            self._score(name + UNSEEN, task, unseen)
        return scores

    def _score(self, name: str, task: Task, predicted: Predicted) -> Scores:
        scores = score_labelled(task, predicted.records, predicted.rows, self.prepared.extra_metrics)
        if scores or name.endswith(UNSEEN):
            self.rows[name] = sum(record.labelled for record in predicted.records)
        if scores:
            self.metrics[name] = scores
        return scores

    def _estimate_from_dev(self, predicted: Predicted) -> None:
        records = self.prepared.splits["dev"].records
        asked = [index for index, record in enumerate(records) if not record.context]
        rows = dict(zip(asked, predicted.rows, strict=True))
        if (aside := set_aside(self.prepared)) is not None:
            rows = {index: row for index, row in rows.items() if aside[index]}
        elif dev_chooses(self.prepared):
            by_halves = Halves(self.folder, self.folder.checkpoints).rows()
            if self.prepared.source.folds:  # a fold's score is all that it is for
                predicted.rows[:] = (rows | by_halves).values()
            rows = by_halves
        kept = [index for index in sorted(rows) if self._unseen["dev"][index]]
        held = Predicted([records[index] for index in kept], [rows[index] for index in kept])
        self._estimated = Estimated.of(self.prepared, self.task, held)

    def _write(self, name: str, predicted: Predicted, reviewed: Sequence[dict[str, Any]]) -> None:
        folder, place = self.folder, self.place
        keep_rows(folder, place / f"{name}.jsonl", predicted.rows)
        keep_vectors(folder, place / f"{name}.npy", predicted)
        keep_rows(folder, place / f"{name}_review.jsonl", reviewed)
        tables = {f"{name}_errors.csv": _errors(reviewed)} if reviewed else {}
        for file, text in (tables | self.task.reports(name, predicted.records, predicted.rows)).items():
            folder.write_text(place / file, text)
        if any(predicted.notes):
            keep_rows(folder, folder.path / SUSPECTS, predicted.notes)

    def _rows_for_trade(self) -> tuple[str, Sequence[Record]]:
        """Those that the run is judged on. Texts that have trained either model can only be timed."""
        splits, task = self.prepared.splits, cast(Guessing, self.task)
        for name in ("test", "dev"):
            if name in self.metrics and name in splits and self._unseen[name].any():
                return name, apart(splits[name].records, self._unseen[name])[1]
        texts = self.prepared.unlabelled or splits["train"]
        return "training", list(map(task.without_answer, sample(texts.records, size=TIMED_ROWS, seed=0)))

    def conclude(self, verdict: dict[str, Any], crossed: CrossFit | None, device: torch.device) -> dict[str, Scores]:
        """Adds the closing lines to the summary, with this `verdict` of the baselines. Returns the metrics."""
        prepared, folder = self.prepared, self.folder
        if estimated := self._estimated:
            self.metrics[ESTIMATE] = estimated.scores
            self.rows[ESTIMATE] = sum(record.labelled for record in estimated.predicted.records)
            file = self.place / f"{ESTIMATE}_review.jsonl"
            keep_rows(folder, file, reviews(self.task, estimated.predicted, prepared.metric))
        found = {"last_run": since_last_run(prepared, folder.path)}
        if crossed and crossed.curve:
            found["learning_curve"] = learning_curve(crossed.task, prepared.metric, *crossed.curve)
        if prepared.teacher:
            found["trade"] = trade(prepared.teacher, folder.model, *self._rows_for_trade(), prepared.metric, device)
        more = {key: entry for key, entry in found.items() if entry}
        conclusions = [what_to_believe(prepared, self.metrics, self.rows), *(x.pop("sentence") for x in more.values())]
        if remark := read_json(folder.summary).get("unlabelled"):
            conclusions.append(remark)
        for sentence in conclusions:
            log.info("%s", sentence, extra={"shown_later": True})
        folder.write_json(folder.summary, read_json(folder.summary) | verdict | more | {"conclusions": conclusions})
        return self.metrics


def _errors(reviewed: Sequence[dict[str, Any]]) -> str:
    """As CSV, the worst first, for a task that has no table of its own."""
    wrong = sorted((row for row in reviewed if row["expected"] != row["found"]), key=lambda row: row["merit"])
    columns = ("id", "text", "expected", "found", "place")
    write_rows(text := io.StringIO(), ({key: row[key] for key in columns} for row in wrong), ".csv")
    return text.getvalue() or ",".join(columns) + "\n"
