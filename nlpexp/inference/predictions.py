"""Prediction files: a run's own, and the one that `predict` writes."""

import csv
import json
import logging
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from nlpexp.data.formats.tools.marked import Project
from nlpexp.errors import ConfigError, suggest
from nlpexp.inference.corrections import tool_layouts
from nlpexp.io.escaping import csv_cell
from nlpexp.io.files import json_text
from nlpexp.io.outputs import JSON, JSON_LINES, TABLES, Output
from nlpexp.io.owned import OwnFolder
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Pooled
from nlpexp.tasks.shapes import Prediction, labelled
from nlpexp.training.inference import Predicted

log = logging.getLogger(__name__)

REVIEWED_CHARACTERS, CHARACTERS_OF_AN_ERROR = 500, 3000
ROWS = "rows"
IDS = ".ids.json"


def _json_row(row: Prediction) -> str:
    try:
        return json.dumps(row, ensure_ascii=False, allow_nan=False)
    except ValueError:  # JSON has no NaN, which an input's own cells may bring along
        return json.dumps(json.loads(json.dumps(row), parse_constant=lambda _: None), ensure_ascii=False)


def write_rows(stream: IO[str], rows: Iterable[Prediction], ending: str = "") -> int:
    """In the format of a file with that ending, and by default as JSON Lines."""
    count, table = 0, csv.writer(stream, delimiter="\t" if ending == ".tsv" else ",")
    for count, row in enumerate(rows, 1):
        if ending in TABLES:
            table.writerows([row, map(csv_cell, row.values())][count > 1 :])
        elif ending in JSON:
            stream.write(("[\n" if count == 1 else ",\n") + _json_row(row))
        else:
            stream.write(_json_row(row) + "\n")
    if ending in JSON:
        stream.write("\n]\n" if count else "[]\n")
    return count


def keep_rows(run: OwnFolder, path: Path, rows: Iterable[Prediction]) -> None:
    with (
        run.staged(path) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        write_rows(file, rows)


def keep_vectors(run: OwnFolder, path: Path, predicted: Predicted) -> None:
    """The embeddings, if the task has any, and their ids as a JSON list beside them."""
    if predicted.vectors is not None:
        with run.staged(path) as partial, partial.open("wb") as stream:
            np.save(stream, predicted.vectors, allow_pickle=False)
        run.write_json(path.with_suffix(IDS), [record.id for record in predicted.records])


class PredictionFile:
    """In rows or in one of the task's layouts, with any embeddings beside it."""

    def __init__(self, output: Output, task: Task, layout: str, project: Project) -> None:
        """Refuses before any work is done."""
        layouts = task.layouts() | tool_layouts(task, project)
        if layout != ROWS and layout not in layouts:
            raise ConfigError(f"layout={layout} is not one of this task's. {suggest(layout, [ROWS, *layouts])}")
        self._output, self._layout, self._layout_name = output, layouts.get(layout), layout
        self._text = task.input_text
        self._embedded: Predicted | None = None
        if isinstance(task, Pooled) and not output.is_stream:
            self._vector_files()

    def write(self, parts: Iterable[Predicted]) -> int:
        def each_part() -> Iterator[Predicted]:
            for part in parts:
                self._embedded = part if part.vectors is not None else None  # such a task has one part
                yield part

        with self._output.open(before=self._write_vectors) as stream:
            if self._layout is None:
                count = write_rows(
                    stream, (row for part in each_part() for row in self._rows(part)), self._output.ending
                )
            else:
                held = list(each_part())
                count = len(rows := [row for part in held for row in part.rows])
                stream.write(self._fitting(self._layout([record for part in held for record in part.records], rows)))
        if self._embedded and self._output.is_stream:
            log.warning("The embeddings are not written, since output=%s has no place beside it", self._output.path)
        return count

    def _rows(self, part: Predicted) -> Iterator[Prediction]:
        """A table is for people, who need to see each input and to find it again."""
        for record, row in zip(part.records, part.rows, strict=True):
            if self._output.ending in TABLES:
                row = row | {"text": row["text"] if "text" in row else self._text(record), "place": record.place}
            yield row

    def _fitting(self, text: str) -> str:
        is_json, ending = text.startswith(('{"', "[{")), self._output.ending
        if text and ending in (TABLES if is_json else (*JSON, *JSON_LINES)):
            kind = "JSON" if is_json else "not JSON"
            raise ConfigError(f"layout={self._layout_name} is {kind}. Give the output another ending than {ending}.")
        if ending in JSON_LINES and text.startswith("[{"):
            raise ConfigError(f"layout={self._layout_name} is one JSON array. Give the output the ending .json.")
        return text

    def _vector_files(self) -> tuple[Output, Output]:
        """No one has named these two, so they replace only what an earlier `predict` wrote."""
        array = self._output.path.with_suffix(".npy")
        ids = array.with_suffix(IDS)
        if ids == self._output.path or ((array.exists() or ids.exists()) and not _are_vector_files(array, ids)):
            raise ConfigError(
                f"The embeddings go to {array} and {ids}, and would replace a file that is not from an earlier "
                "prediction. Move it away, or name another output."
            )
        return Output(array, [".npy"]), Output(ids, JSON)

    def _write_vectors(self) -> None:
        if (part := self._embedded) and (vectors := part.vectors) is not None:
            array, ids = self._vector_files()
            array.replace(lambda file: np.save(file, vectors, allow_pickle=False))
            ids.replace(lambda file: file.write(json_text([record.id for record in part.records]).encode()))


def _are_vector_files(array: Path, ids: Path) -> bool:
    """Unit vectors, beside a list of as many ids that is spelt exactly as nlpexp spells it."""
    try:
        vectors, text = np.load(array, mmap_mode="r", allow_pickle=False), ids.read_text(encoding="utf-8")
        listed = json.loads(text)
        fits = vectors.ndim == 2 and len(vectors) == len(listed) and text == json_text(list(listed))
        return fits and math.isclose(np.linalg.norm(vectors[0]), 1, abs_tol=1e-3)
    except (OSError, ValueError, TypeError, EOFError, AttributeError, IndexError):
        return False


def reviews(task: Task, predicted: Predicted, metric: str) -> Iterator[dict[str, Any]]:
    """Each labelled record's part in the score."""
    records, rows = labelled(predicted.records, predicted.rows)
    for record, review in zip(records, task.review(records, rows, metric) if records else (), strict=False):
        row = {"id": record.id} | vars(review) | {"text": review.text[:REVIEWED_CHARACTERS], "place": record.place}
        if review.confidence is None:
            del row["confidence"]
        if len(review.text) > REVIEWED_CHARACTERS and review.expected != review.found:
            row["more"] = review.text[REVIEWED_CHARACTERS:CHARACTERS_OF_AN_ERROR] + "…" * (
                len(review.text) > CHARACTERS_OF_AN_ERROR
            )
        yield row
