"""Prediction files: JSON Lines, or CSV by extension."""

import csv
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from nlpexp.data.escaping import csv_cell
from nlpexp.data.files import staged, write_json, write_text
from nlpexp.errors import ConfigError, suggest
from nlpexp.tasks.base import Prediction, Task, labelled
from nlpexp.tasks.protocols import Predicting, Reviewed
from nlpexp.training.inference import Predicted

REVIEWED_CHARACTERS = 500
ROWS = "rows"


def write_predictions(path: Path, rows: Iterable[Prediction]) -> int:
    count = 0
    with staged(path) as partial, partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream:
        table = csv.writer(stream) if path.suffix.lower() == ".csv" else None
        for count, row in enumerate(rows, 1):
            if table is None:
                stream.write(json.dumps(row, ensure_ascii=False) + "\n")
                continue
            if count == 1:
                table.writerow(row)
            table.writerow(map(csv_cell, row.values()))
    return count


def write_vectors(path: Path, predicted: Predicted) -> None:
    """The embeddings, if the task has any, and their ids as a JSON list beside them."""
    if predicted.vectors is not None:
        with staged(path) as partial, partial.open("wb") as stream:
            np.save(stream, predicted.vectors, allow_pickle=False)
        write_json(path.with_suffix(".ids.json"), [record.id for record in predicted.records])


def write_parts(path: Path, task: Task, parts: Iterable[Predicted], layout: str) -> int:
    """`predict`'s file, in rows or in one of the task's layouts, with any embeddings beside it."""

    def each_part() -> Iterator[Predicted]:
        for part in parts:  # a task with embeddings has only one
            write_vectors(path.with_suffix(".npy"), part)
            yield part

    if layout == ROWS:
        return write_predictions(path, (row for part in each_part() for row in part.rows))
    held = list(each_part())
    records, rows = [record for part in held for record in part.records], [row for part in held for row in part.rows]
    write_text(path, Predicting.of(task).layouts()[layout](records, rows))
    return len(rows)


def require_layout(task: Task, layout: str) -> None:
    if layout not in (known := [ROWS, *Predicting.of(task).layouts()]):
        raise ConfigError(f"layout={layout} is not one of this task's. {suggest(layout, known)}")


def reviews(task: Task, predicted: Predicted, metric: str) -> Iterator[dict[str, Any]]:
    """Each labelled record's part in the score."""
    records, rows = labelled(predicted.records, predicted.rows)
    for record, review in zip(
        records, Reviewed.of(task).review(records, rows, metric) if records else (), strict=False
    ):
        yield {"id": record.id} | asdict(review) | {"text": review.text[:REVIEWED_CHARACTERS]}
