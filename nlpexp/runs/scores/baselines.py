"""What a run had to beat: the task's cheap methods, on the same rows and through the same scoring."""

import json
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from statistics import fmean
from typing import Any

import torch

from nlpexp.data.cache import Examples
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.spool import pick
from nlpexp.inference.assembly import load_backbone
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictions import keep_rows, reviews
from nlpexp.runs.folder import RunFolder
from nlpexp.runs.preparation.prepared import Prepared
from nlpexp.runs.reading import Split
from nlpexp.runs.scores.cross_fitting import CrossFit
from nlpexp.runs.unlabelled import without
from nlpexp.tasks.shapes import Baseline, Prediction, Scores
from nlpexp.training.inference import Inference, Predicted
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.world import World

log = logging.getLogger(__name__)

NEAR_CHANCE = 0.9  # of the loss at chance
LAST_SHARE = 0.2  # of the updates, whose mean loss is compared with that


class Contest:
    """Call its methods on every process."""

    def __init__(self, prepared: Prepared, folder: RunFolder, world: World, placement: InferencePlacement) -> None:
        self.placement = placement
        self.prepared, self.task, self.folder, self.world = prepared, prepared.task, folder, world
        self.scores: dict[str, dict[str, Scores]] = defaultdict(dict)
        self.compared: dict[str, dict[str, Any]] = {}
        """For each baseline, the score on which it meets the run."""
        self.losses: list[str] = []
        self.seconds = 0.0

    @cached_property
    def _methods(self) -> dict[str, Baseline]:
        """On the main process only."""
        return self.task.baselines(self.prepared.splits["train"].records)

    @cached_property
    def _untuned(self) -> Inference:
        torch.manual_seed(self.prepared.seed)
        model = self.task.build(load_backbone(self.task, sharded=self.placement.sharded)).eval()
        return self.placement.inference(
            self.task, model, self.world, min(self.task.predicted_tokens, self.prepared.settings.max_tokens)
        )

    def enter(self, name: str, run: Predicted, scores: Scores, crossed: CrossFit | None = None) -> None:
        """Score the baselines on a split, where the run has these rows and scores. They leave out the same folds."""
        if not self.prepared.baselines:
            return
        started, split = time.perf_counter(), crossed.split if crossed else self.prepared.splits[name]
        of_model = self.world.on_main(lambda: [name for name, one in self._methods.items() if one.predict is None])
        untuned = {method: self._ask_untuned(method, split, crossed) for method in of_model}

        def score_all() -> None:
            by_folds = self._cross_fit(crossed) if crossed else {}
            for method, baseline in self._methods.items():
                rows = untuned.get(method, [])
                if baseline.predict:
                    rows = by_folds.get(method, []) if crossed else list(baseline.predict(split.records, run.rows))
                if rows:
                    self._score(method, baseline, name, Predicted(run.records, rows), run, scores)
            if self.prepared.unlabelled:
                theirs = Predicted(run.records, without.rows_without(self.folder.path, name, run.rows))
                self._score(without.NAME, Baseline(None), name, theirs, run, scores)

        self.world.on_main(score_all)
        self.seconds += time.perf_counter() - started

    def _ask_untuned(self, method: str, split: Split, crossed: CrossFit | None) -> list[Prediction]:
        def prompted() -> Sequence[Record] | None:
            if not (prompt := self._methods[method].prompted) or not crossed:
                return prompt(split.records) if prompt else None
            found: dict[int, Record] = {}
            for train, positions in crossed.parts:
                of_fold = self.task.baselines(train)[method].prompted or prompt
                found |= zip(positions.tolist(), of_fold(pick(split.records, positions)), strict=True)
            return [found[index] for index in sorted(found)]

        if (records := self.world.on_main(prompted)) is None:
            return self._untuned.predict(split.records, split.examples).rows
        return self._untuned.predict(records, Examples.in_memory(self.task.encode(records, Findings()))).rows

    def _cross_fit(self, crossed: CrossFit) -> dict[str, list[Prediction]]:
        records, theirs = crossed.predicted.records, crossed.predicted.rows
        found: dict[str, dict[int, Prediction]] = defaultdict(dict)
        for train, positions in crossed.parts:
            for method, baseline in self.task.baselines(train).items():
                if baseline.predict:
                    rows = baseline.predict(pick(records, positions), pick(theirs, positions))
                    found[method] |= zip(positions.tolist(), rows, strict=True)
        return {method: [rows[i] for i in sorted(rows)] for method, rows in found.items() if len(rows) == len(records)}

    def _score(
        self, method: str, baseline: Baseline, split: str, theirs: Predicted, run: Predicted, met: Scores
    ) -> None:
        task, directions = self.task, self.task.metrics()
        scores = {
            name: value
            for name, value in score_labelled(task, theirs.records, theirs.rows, self.prepared.extra_metrics).items()
            if name in met and "/" not in name and (baseline.scores is None or name in baseline.scores)
        }
        if (metric := next((name for name in (self.prepared.metric, *directions) if name in scores), None)) is None:
            return
        self.scores[method][split] = {metric: scores[metric]} | scores
        formula = task.formula(metric)
        self.compared[method] = {"metric": metric, "higher_is_better": directions[metric], "formula": formula}
        sides = zip(reviews(task, theirs, metric), reviews(task, run, metric), strict=True)
        tallies = ({"tallies": a["tallies"], "run": b["tallies"]} for a, b in sides)
        keep_rows(self.folder, self.folder.path / "baselines" / f"{split}_{method}.jsonl", tallies)
        if (met[metric] - scores[metric]) * (1 if directions[metric] else -1) < -1e-9:
            self.losses.append(f"{method} on {split} {metric} ({met[metric]:.4f} against {scores[metric]:.4f})")

    def decide(self, other_cautions: Sequence[str]) -> dict[str, Any]:
        """Write `baselines.json`. Returns more entries for the run's summary."""

        def write() -> dict[str, Any]:
            if self.prepared.baselines:
                self.folder.write_json(self.folder.baselines, self.scores)
            cautions = [*self._cautions(), *other_cautions]
            for sentence in cautions:
                log.info("%s", sentence, extra={"shown_later": True})
            return {"baselines": self.compared, "baseline_seconds": round(self.seconds, 2), "cautions": cautions}

        return self.world.on_main(write)

    def _cautions(self) -> Iterator[str]:
        prepared, task = self.prepared, self.task
        history = map(json.loads, self.folder.history.read_text(encoding="utf-8").splitlines())
        updates = [row for row in history if "lr" in row]
        said = [f"This run loses to the baseline {' and to '.join(self.losses)}."] if self.losses else []
        last = updates[int(len(updates) * (1 - LAST_SHARE)) :]
        chances = task.chance(prepared.splits["train"].records, prepared.planned.batch_size) if last else {}
        for term, chance in chances.items():
            if (loss := fmean(row.get("terms", {}).get(term, row["loss"]) for row in last)) >= NEAR_CHANCE * chance > 0:
                said.append(
                    f"The {term} loss never left chance: it ended at {loss:.3f}, and guessing has {chance:.3f}."
                )
        if said:
            lr = prepared.optimizer.lr
            tries = [f"more updates (trainer.max_steps={max(4 * len(updates), 100)})"]
            tries += [f"other rates (-m optimizer.lr={lr / 3:.1g},{lr * 3:.1g})", task.advice]
            if any(loss.startswith(without.NAME) for loss in self.losses):
                tries.insert(0, f"task.use_unlabelled=false, whose model is in {self.folder.path / without.NAME}")
            yield from [*said, f"Try {'; or '.join(filter(None, tries))}."]
