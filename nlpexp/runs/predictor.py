"""A saved model at work: what `nlpexp.load` returns, and what `predict` and `evaluate` run."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.formats import Format
from nlpexp.data.rows import Record, Row, Table
from nlpexp.data.sources import open_files
from nlpexp.errors import DataError
from nlpexp.runs.export.onnx import OnnxModel
from nlpexp.runs.extra_metrics import ExtraMetrics, score_labelled
from nlpexp.runs.preparation import read_records
from nlpexp.runs.saved import SavedModel
from nlpexp.tasks.base import Batch, Prediction, Scores
from nlpexp.training.inference import Inference
from nlpexp.training.world import World

log = logging.getLogger(__name__)

MAX_TOKENS = 2048
CHUNK = 10_000  # records in memory at once
TOKENS_HELD = 200_000


class Predictor:
    """Predicts in fp32, whatever the precision of training."""

    def __init__(self, saved: SavedModel, world: World, max_tokens: int | None = None) -> None:
        self.saved, self.task = saved, saved.task
        self.run: Callable[[Batch], Tensor]
        max_tokens = max_tokens or MAX_TOKENS
        if saved.export_format == "onnx":
            self.run, packed = OnnxModel(saved.folder, self.task, world.device), False
        else:
            model = saved.load().to(world.device)
            self.run, packed = lambda batch: model("outputs", batch.on(world.device)), model.backbone.packed
            max_tokens = min(max_tokens, model.backbone.max_tokens)
        self.inference = Inference(self.task, self.run, world, max_tokens, packed)

    def predict(self, inputs: Iterable[Any]) -> list[Prediction]:
        """One row for each input, in order. An input is a dict of fields, or the task's shorthand, such as a string."""
        return [row for _, row in self.stream(self._tables(inputs))]

    def evaluate(self, inputs: Iterable[dict[str, Any]]) -> Scores:
        """Scores on dicts that hold the answers too."""
        return self.score(self._tables(inputs), "the inputs")

    def open(self, pattern: str, *, format: Format = "auto", encoding: str | None = None) -> list[Table]:
        names = [name for name in self.saved.manifest["columns"].values() if isinstance(name, str)]
        return open_files(
            pattern, self.task.fields, key="input", format=format, encoding=encoding, names=names, may_be_raw=True
        )

    def read(self, tables: Iterable[Table], findings: Findings) -> Iterator[Record]:
        return read_records(self.task, tables, self.saved.manifest["columns"], findings, strict=False)

    def stream(self, tables: Iterable[Table]) -> Iterator[tuple[Record, Prediction]]:
        findings = Findings()
        records = self.read(tables, findings)
        while chunk := list(islice(records, CHUNK)):
            self.task.inspect(chunk, findings)
            for some, examples in self.encode(chunk, findings):
                yield from zip(some, self.inference.predict(some, examples), strict=True)
        for finding in findings.entries():
            log.warning("%s", finding)

    def encode(self, records: Sequence[Record], findings: Findings) -> Iterator[tuple[Sequence[Record], Examples]]:
        """Consecutive runs of whole records, small enough for their examples to be held in memory."""
        held: list[Example] = []
        first = tokens = 0
        for example in self.task.encode(records, findings):
            if tokens > TOKENS_HELD and example["record"] - first > held[-1]["record"]:
                yield records[first : example["record"]], Examples.in_memory(held)
                held, first, tokens = [], example["record"], 0
            held.append(example | {"record": example["record"] - first})
            tokens += example["length"]
        yield records[first:], Examples.in_memory(held)

    def score(self, tables: Iterable[Table], source: str, extra: ExtraMetrics | None = None) -> Scores:
        pairs = list(self.stream(tables))
        scores = score_labelled(self.task, [record for record, _ in pairs], [row for _, row in pairs], extra)
        if not scores:
            answer = next(wanted.name for wanted in self.task.fields if wanted.target)
            raise DataError(
                f"There is nothing to score in {source}: no row has the field '{answer}'. Use predict instead."
            )
        return scores

    def _tables(self, inputs: Iterable[Any]) -> Sequence[Table]:
        if isinstance(inputs, str | dict):
            raise DataError("Pass a list of inputs, even for one: predict([text]).")
        rows = [value if isinstance(value, dict) else self.task.shorthand(value) for value in inputs]
        return [Table("input", list(values), [Row(values, "input", number)]) for number, values in enumerate(rows)]
