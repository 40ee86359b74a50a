"""The original's `generation_<type>.csv`."""

import csv
import io
from collections.abc import Sequence

from nlpexp.io.escaping import csv_cell
from nlpexp.tasks.notes.records import Note
from nlpexp.tasks.shapes import Prediction


def two_columns(kind: str, joint: str, records: Sequence[Note], predictions: Sequence[Prediction]) -> str:
    """The `category` or the `tags` as predicted and as given, with no header."""
    text = io.StringIO()
    for record, row in zip(records, predictions, strict=True):
        sides = (row[kind] or "", getattr(record.content, kind))
        csv.writer(text).writerow(csv_cell(side if kind == "category" else joint.join(side)) for side in sides)
    return text.getvalue()
