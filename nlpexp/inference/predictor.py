"""A saved model at work: what `nlpexp.load` returns, and what `predict` and `evaluate` run."""

import logging
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, cast

import numpy as np
import torch

from nlpexp.data.cache import Example, Examples
from nlpexp.data.findings import Findings
from nlpexp.data.formats.detection import Format
from nlpexp.data.memory import input_tables
from nlpexp.data.rows import Header, Record, Table
from nlpexp.data.sources import named_columns, open_files
from nlpexp.data.spans import SpanRules
from nlpexp.errors import ConfigError, DataError
from nlpexp.inference.bulk import Bulk, are_plain_texts
from nlpexp.inference.explanations import explaining, explanation
from nlpexp.inference.export.onnx import OnnxModel
from nlpexp.inference.extra_metrics import ExtraMetrics, score_labelled
from nlpexp.inference.saved import SavedModel
from nlpexp.inference.suggesting import CANDIDATES, RANDOM_SHARE, ROWS, Wish, suggest
from nlpexp.models.process_state import library_settings, preserving_process_state
from nlpexp.tasks.base import Batch
from nlpexp.tasks.protocols import Aligning, Pooled, Searchable
from nlpexp.tasks.reader import Reader
from nlpexp.tasks.shapes import Prediction, Scores
from nlpexp.training.choices import Precision
from nlpexp.training.inference import Inference, Predicted, finish
from nlpexp.training.inference_placement import InferencePlacement
from nlpexp.training.world import World

log = logging.getLogger(__name__)

ONNX_CPU_TOKENS = 512  # its batches are padded, and small ones keep a CPU as busy with less padding
CHUNK = 10_000  # records in memory at once
TOKENS_HELD = 200_000

Inputs = Iterable[Any] | os.PathLike[str]
"""A file, a DataFrame, a `datasets.Dataset`, or a list or Series of inputs."""


def _warn(findings: Findings) -> None:
    for finding in findings.entries():
        log.warning("%s", finding)


class Predictor:
    """A model in memory, as `nlpexp.load` returns it. Threads may share it, and take turns by the micro-batch."""

    @preserving_process_state()
    def __init__(
        self,
        saved: SavedModel,
        world: World,
        max_tokens: int | None = None,
        *,
        merge: bool = True,
        placement: InferencePlacement | None = None,
    ) -> None:
        """By default the model is held whole, in fp32.

        `merge` then folds the adapter into the weights, which makes it free. Half precision would round it away.
        """
        self.saved, self.task, placement = saved, saved.task, placement or InferencePlacement()
        self._turn = threading.Lock()  # a pass puts hooks on the model, and decoders keep state
        self.pairs: Sequence[Table] = ()
        """Related pairs among the inputs, for a task that ranks them."""
        self.spans = SpanRules(saved.manifest.get("reading", {}).get("overlaps", "error"))
        small = saved.export_format == "onnx" and world.device.type == "cpu"
        max_tokens = max_tokens or (ONNX_CPU_TOKENS if small else self.task.predicted_tokens)
        if saved.export_format == "onnx":
            if placement != InferencePlacement():
                raise ConfigError(f"{saved.folder} is an ONNX graph, which runs as it is. Drop precision and engine.")
            graph = OnnxModel(saved.folder, self.task, world.device)
            self.inference = Inference(self.task, graph, world, max_tokens, packed=False)
        else:
            if placement.sharded and self.task.pretrained.load_in_bits:
                raise ConfigError(f"{saved.folder} has a quantized base, which cannot be sharded. Drop engine.")
            model = self.model = saved.load(sharded=placement.sharded)
            if merge and placement == InferencePlacement() and not saved.export_format and not model.backbone.bits:
                saved.adapter.merge(model.backbone)
            self.inference = placement.inference(self.task, model, world, max_tokens)
        self.inference.budget_key = "max_tokens"
        self.run: Callable[[Batch], Any] = self.inference.run
        self._bulk = Bulk.of(self.inference)

    @classmethod
    def on(cls, device: torch.device, saved: SavedModel, precision: Precision = "auto") -> "Predictor":
        """In one process."""
        return cls(saved, World(device), placement=InferencePlacement(saved.dtype(precision, device)))

    def predict(self, inputs: Inputs, *, explain: bool = False, probabilities: bool = True) -> list[Prediction]:
        """One row for each input, in order. An input is a dict of fields, or the task's shorthand, such as a string.

        With `explain`, a classifier adds the words that weighed most, as `explanation`. Without `probabilities` its
        rows have only the label and its confidence.
        """
        if self._bulk and not explain and are_plain_texts(inputs):
            texts = list(map(str.strip, cast(list[str], inputs)))
            with self._turn:
                rows = self._bulk.rows(range(len(texts)), texts, probabilities=probabilities)
            if all(rows):
                return cast(list[Prediction], rows)
        parts = self.stream(self.tables_of(inputs), explain=explain, probabilities=probabilities)
        return [row for part in parts for row in part.rows]

    def suggest(
        self, inputs: Inputs, k: int = ROWS, *, random_share: float = RANDOM_SHARE, candidates: int = CANDIDATES
    ) -> list[Prediction]:
        """The `k` inputs most worth labelling, best first: the rows of `predict`, with `text` and `suggested_as`."""
        return self.suggested(self.tables_of(inputs), Wish(k, random_share, candidates)).rows

    def suggested(self, tables: Iterable[Table], wish: Wish) -> Predicted:
        findings, folder = Findings(), self.saved.folder

        def predict(records: list[Record]) -> list[Prediction]:
            self.task.inspect(records, findings)
            return self.decode(records, findings)

        run = folder.parent if folder.name == "model" else folder
        chosen = suggest(self.task, run, self.read(tables, findings), predict, wish)
        _warn(findings)
        return chosen

    def align(self, inputs: Inputs, *, segments: bool = False) -> list[Prediction]:
        """For speech: the rows of `predict`, with the times of the inputs' own text. Or its `segments`, to train on."""
        return [row for part in self.aligned(self.tables_of(inputs), segments=segments) for row in part.rows]

    @property
    def aligner(self) -> Aligning:
        if not isinstance(self.task, Aligning):
            raise ConfigError(f"task={self.task.name} has nothing to align. Use a run of task=speech.")
        return self.task

    def aligned(self, tables: Iterable[Table], *, segments: bool) -> Iterator[Predicted]:
        task, findings = self.aligner, Findings()
        records = [task.to_align(record, segments=segments) for record in self.read(tables, findings)]
        rows = self.decode(records, findings) if records else []
        if segments:
            parts = [
                (record, part) for record, row in zip(records, rows, strict=True) for part in task.segments(record, row)
            ]
            if doubtful := sum(part["doubtful"] for _, part in parts):
                log.warning(
                    "In %d of %d segments, text and sound disagree; they are marked doubtful", doubtful, len(parts)
                )
            yield Predicted([record for record, _ in parts], [part for _, part in parts])
        else:
            yield Predicted.related(self.task, records, rows)
        _warn(findings)

    def embed(self, inputs: Inputs) -> np.ndarray:
        """[inputs, dimensions], of unit length, for a task that has embeddings. Nothing else is predicted."""
        if not isinstance(self.task, Pooled):
            raise ConfigError(f"task={self.task.name} has no embeddings. Use predict.")
        findings = Findings()
        vectors = self.vectors_of(list(self.read(self.tables_of(inputs), findings)), findings)
        _warn(findings)
        return vectors

    def queries(self, records: Sequence[Record]) -> Sequence[Record]:
        """As a search embeds them."""
        return list(map(self.task.as_query, records)) if isinstance(self.task, Searchable) else records

    def vectors_of(self, records: Sequence[Record], findings: Findings) -> np.ndarray:
        for record in records:
            record.context = True
        vectors = None
        if records and isinstance(self.task, Pooled):
            vectors = self.task.relate(records, self.decode(records, findings))
        return np.empty((0, 0), np.float32) if vectors is None else vectors

    def evaluate(self, inputs: Inputs) -> Scores:
        """Scores on inputs that hold the answers too."""
        return self.score(self.tables_of(inputs), "the inputs")

    def open(
        self, pattern: str, *, format: Format = "auto", encoding: str | None = None, header: Header = "auto"
    ) -> list[Table]:
        options: dict[str, Any] = {"format": format, "encoding": encoding, "header": header}
        names = named_columns(self.saved.manifest["columns"])
        return open_files(pattern, self.task.fields, key="input", names=names, may_be_raw=True, **options)

    def read(self, tables: Iterable[Table], findings: Findings, *, numbered: bool = True) -> Iterator[Record]:
        reader = Reader(self.task, self.saved.manifest["columns"], spans=self.spans, numbered=numbered)
        return reader.read(tables, findings, strict=False)

    def stream(
        self,
        tables: Iterable[Table],
        *,
        with_lines: bool = False,
        scored: bool = False,
        explain: bool = False,
        probabilities: bool = True,
    ) -> Iterator[Predicted]:
        """`with_lines` gives the rows of raw text their lines, since blank lines have no row."""
        if explain:
            explaining(self.task)
        findings, tables = Findings(), list(tables)
        with_lines = with_lines and any(table.blank_lines is not None for table in tables)
        records = self.read(tables, findings)
        while chunk := list(islice(records, None if isinstance(self.task, Pooled) else CHUNK)):
            if isinstance(self.task, Pooled):
                if self.pairs:
                    self.task.link(chunk, self.pairs, findings)
                if scored:
                    self.task.for_scoring(chunk)
            elif self.pairs:
                raise ConfigError(f"task={self.task.name} has no use for pairs=. Drop it.")
            self.task.inspect(chunk, findings)
            rows = self.decode(chunk, findings, explain=explain, probabilities=probabilities)
            part = Predicted.related(self.task, chunk, rows)
            if with_lines:
                for record, row in zip(part.records, part.rows, strict=True):
                    file, _, line = record.place.rpartition(":")
                    row |= {"line": int(line)} | ({"file": file} if len(tables) > 1 else {})
            yield part
        _warn(findings)

    @library_settings
    def decode(
        self, records: Sequence[Record], findings: Findings, *, explain: bool = False, probabilities: bool = True
    ) -> list[Prediction]:
        return finish(self.steps(records, findings, explain=explain, probabilities=probabilities))

    def steps(
        self, records: Sequence[Record], findings: Findings, *, explain: bool = False, probabilities: bool = True
    ) -> Generator[None, None, list[Prediction]]:
        """The same, pausing after encoding and after each micro-batch."""
        way = self._in_bulk if self._bulk and not (explain or self.inference.note) else self._by_examples
        steps = way(records, findings, explain, probabilities)
        while True:
            with self._turn:
                try:
                    next(steps)
                except StopIteration as end:
                    return end.value
            yield

    def _in_bulk(
        self, records: Sequence[Record], findings: Findings, explain: bool, probabilities: bool
    ) -> Generator[None, None, list[Prediction]]:
        ids, texts = [record.id for record in records], list(map(self.task.input_text, records))
        rows = cast(Bulk, self._bulk).rows(ids, texts, probabilities=probabilities)
        left = [record for record, row in zip(records, rows, strict=True) if row is None]
        others = iter((yield from self._by_examples(left, findings, explain, probabilities)) if left else ())
        return [row or next(others) for row in rows]

    def _by_examples(
        self, records: Sequence[Record], findings: Findings, explain: bool, probabilities: bool
    ) -> Generator[None, None, list[Prediction]]:
        rows = []
        for some, examples in self.encode(records, findings):
            yield
            rows += yield from self.inference.steps(some, examples)
        for record, row in zip(records, rows, strict=True) if explain else ():
            row |= yield from explanation(self.inference, record)
        for row in () if probabilities else rows:
            if row.pop("probabilities", None) is None:
                raise ConfigError("This model's rows have no probabilities to leave out. Drop probabilities=false.")
        return rows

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
        parts = list(self.stream(tables, scored=True))
        records, rows = [r for part in parts for r in part.records], [row for part in parts for row in part.rows]
        scores = score_labelled(self.task, records, rows, extra)
        if not scores:
            answer = next((f"the field '{field.name}'" for field in self.task.fields if field.target), "an answer")
            raise DataError(f"There is nothing to score in {source}: no row has {answer}. Use predict instead.")
        return scores

    def tables_of(self, inputs: Inputs, *, may_name_files: bool = True) -> Sequence[Table]:
        if may_name_files and (isinstance(inputs, os.PathLike) or (isinstance(inputs, str) and os.path.exists(inputs))):  # noqa: PTH110 (pathlib raises on a long text)
            return self.open(os.fspath(inputs))
        return input_tables(inputs, self.task.shorthand, may_name_files=may_name_files)
