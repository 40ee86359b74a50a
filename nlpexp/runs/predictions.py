"""Prediction files: JSON Lines, or CSV by extension."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

from nlpexp.data.files import csv_cell, staged
from nlpexp.tasks.base import Prediction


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
