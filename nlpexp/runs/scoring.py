"""Scoring a run: on dev while it trains, and its saved model at the end."""

import logging
from collections.abc import Callable, Sequence
from copy import copy, deepcopy
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from nlpexp.data.cache import Examples
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.data.spool import keep, pick
from nlpexp.errors import ConfigError
from nlpexp.inference.assembly import keep_lower_layers
from nlpexp.inference.export.checked import DEV_ROWS, DEV_ROWS_KEPT
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictions import keep_rows, keep_vectors, reviews
from nlpexp.inference.predictor import MAX_TOKENS, Predictor
from nlpexp.inference.saved import SavedModel
from nlpexp.io.files import read_json
from nlpexp.runs.baselines import Contest
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.preparation import Prepared
from nlpexp.runs.reading import Split
from nlpexp.tasks.protocols import Doubting, Pooled
from nlpexp.tasks.shapes import Scores
from nlpexp.training.inference import Inference, Predicted
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.loop import Evaluation
from nlpexp.training.world import World

log = logging.getLogger(__name__)

SUSPECTS = "predictions/dev_suspects.jsonl"


@dataclass
class DevScorer:
    records: Sequence[Record]
    examples: Examples
    inference: Inference
    metric: str

    @classmethod
    def of(cls, dev: Split, size: int | None, inference: Inference, metric: str) -> "DevScorer":
        """On all of dev, or on a sample that every seed shares."""
        if size is None or size >= len(dev.records):
            return cls(dev.records, dev.examples, inference, metric)
        chosen = np.array(sample(range(len(dev.records)), size=size, seed=0))
        return cls(pick(dev.records, chosen), dev.examples.of_records(chosen), inference, metric)

    def __call__(self, between: Callable[[], None] = lambda: None) -> Evaluation:
        task = copy(self.inference.task)  # what it fits here must not reach the training, or a later evaluation
        room = task.settling_rows()
        held = {id(record) for record in sample(self.records, size=room, seed=0) if record.labelled} if room else ()
        # Copied, since an item may be a view that keeps its whole batch's outputs alive.
        inference = replace(self.inference, note=lambda record, items: deepcopy(items) if id(record) in held else None)
        rows = inference.decode(self.records, self.examples, between)
        if isinstance(task, Pooled):
            task.settle_pool(self.records, rows)
        predicted = Predicted.related(task, self.records, rows)
        if some := [index for index, outputs in enumerate(predicted.notes) if outputs is not None]:
            records, outputs = [predicted.records[i] for i in some], [predicted.notes[i] for i in some]
            for index, row in zip(some, task.settle(records, outputs), strict=True):
                predicted.rows[index] = row
        scores = score_labelled(task, predicted.records, predicted.rows)
        if self.metric not in scores:
            raise ConfigError(f"The dev rows give no {self.metric}. Set trainer.metric to one of {list(scores)}.")
        return Evaluation(scores, task.state() if task.settles() else None)


def _saved_predictor(prepared: Prepared, folder: RunFolder, world: World, placement: InferencePlacement) -> Predictor:
    # A sharded model cannot split a batch that does not fit, so the key that the message names must count.
    max_tokens = min(MAX_TOKENS, prepared.settings.max_tokens) if placement.sharded else None
    predictor = Predictor(SavedModel.open(folder.model), world, max_tokens, placement=placement)
    predictor.inference.budget_key, predictor.inference.context_outputs = "trainer.max_tokens", {}
    keep_lower_layers(predictor.model, prepared.task.cache_dir, prepared.settings.layer_cache_gb, across_epochs=False)
    return predictor


def score_saved_model(
    prepared: Prepared, folder: RunFolder, world: World, placement: InferencePlacement
) -> dict[str, Scores]:
    predictor = _saved_predictor(prepared, folder, world, placement)
    task, metrics = predictor.task, {}
    contest = Contest(prepared, folder, world, placement)

    def doubt(record: Record, outputs: Sequence[Any]) -> dict[str, Any]:
        return {"id": record.id} | asdict(cast(Doubting, task).doubt(record, outputs)) | {"place": record.place}

    def write(name: str, predicted: Predicted) -> Scores:
        records, rows = predicted.records, predicted.rows
        place = folder.path / "predictions"
        keep_rows(folder, place / f"{name}.jsonl", rows)
        keep_vectors(folder, place / f"{name}.npy", predicted)
        for file, text in task.reports(name, records, rows).items():
            folder.write_text(place / file, text)
        keep_rows(folder, place / f"{name}_review.jsonl", reviews(task, predicted, prepared.metric))
        if any(predicted.notes):
            keep_rows(folder, folder.path / SUSPECTS, predicted.notes)
        return score_labelled(task, records, rows, prepared.extra_metrics)

    def keep_rows_for_exports() -> None:
        records = keep(
            (prepared.splits.get("dev") or prepared.splits["train"]).records, lambda record: not record.context
        )
        keep_rows(folder, folder.path / DEV_ROWS, map(task.as_row, sample(records, size=DEV_ROWS_KEPT, seed=0)))

    world.on_main(keep_rows_for_exports)
    for name, split in prepared.splits.items():
        if name != "train":
            is_fold = name == "dev" and prepared.source.folds and isinstance(task, Doubting)
            inference = replace(predictor.inference, note=doubt if is_fold else None)
            predicted = inference.predict(split.records, split.examples)
            if scores := world.on_main(partial(write, name, predicted)):
                metrics[name] = scores
                log.info("%s %s: %.4f", name, prepared.metric, scores.get(prepared.metric, float("nan")))
                contest.enter(name, predicted, scores)
    verdict = contest.decide()
    world.on_main(lambda: folder.write_json(folder.summary, read_json(folder.summary) | verdict))
    return metrics
