"""A student beside its teacher: score, size and speed, measured together on the same rows."""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.splits import sample
from nlpexp.inference.extra_metrics import score_labelled
from nlpexp.inference.predictor import Predictor
from nlpexp.inference.saved import SavedModel
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.tasks.base import Task

ROWS = 5000
WARMING_ROWS = 10
LEAST_SECONDS, MOST_PASSES = 0.5, 3


@dataclass
class Side:
    score: float | None
    megabytes: float
    """Of its weights, as an export has them."""
    texts_a_second: float
    """From records to rows, tokenising included."""

    @classmethod
    def measure(
        cls, device: torch.device, saved: SavedModel, task: Task, records: Sequence[Record], metric: str
    ) -> "Side":
        """A short pass is repeated with the model loaded anew: a static one is quicker on words that it has met."""
        times: list[float] = []
        while len(times) < MOST_PASSES and sum(times) < LEAST_SECONDS:
            predictor = Predictor.on(device, saved)
            predictor.decode(records[:WARMING_ROWS], Findings())
            started = time.perf_counter()
            rows = predictor.decode(records, Findings())
            times.append(time.perf_counter() - started)
        if predictor.saved.export_format == "onnx":
            size = sum(file.stat().st_size for file in predictor.saved.folder.glob("model.onnx*"))
        else:
            size = 4 * sum(weight.numel() for weight in predictor.model.parameters())
        score = score_labelled(task, records, rows).get(metric)
        return cls(score, round(size / 1e6, 1), round(len(records) / median(times), 1))

    def described(self, metric: str) -> str:
        score = "" if self.score is None else f"{metric} {self.score:.3f}, "
        return f"{score}{self.megabytes:,g} MB and {self.texts_a_second:,.0f} texts a second"


def trade(
    teacher: Teacher, model: Path, split: str, records: Sequence[Record], metric: str, device: torch.device
) -> dict[str, Any]:
    """For the summary, with a `sentence` for the closing lines. `model` is the student's folder."""
    records, own = sample(records, size=ROWS, seed=0), SavedModel.open(model)
    student, other = (Side.measure(device, saved, own.task, records, metric) for saved in (own, teacher.saved))
    sentence = (
        f"On {len(records):,} {split} rows, the student has {student.described(metric)}. Its teacher has "
        f"{other.described(metric)}. That is {student.texts_a_second / other.texts_a_second:.1f} times the speed, "
        "tokenising included."
    )
    return {"rows": len(records), "student": asdict(student), "teacher": asdict(other), "sentence": sentence}
