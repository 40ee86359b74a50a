"""Predictions in the layouts that benchmarks and spreadsheets want."""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence

from nlpexp.io.escaping import csv_cell
from nlpexp.tasks.classification.answers import guess_of
from nlpexp.tasks.classification.labels import MANY_CLASSES
from nlpexp.tasks.classification.records import name_of
from nlpexp.tasks.shapes import Prediction


def clue(predictions: Sequence[Prediction]) -> str:
    """CLUE's submission format: a line for each row, with its id and its label as a string."""
    return "".join(
        json.dumps({"id": row["id"], "label": name_of(guess_of(row))}, ensure_ascii=False) + "\n" for row in predictions
    )


def lists(predictions: Sequence[Prediction]) -> str:
    """The ERNIE recipe's `test_results.json`, with the user's labels in place of class indices."""
    return (
        json.dumps({key: [row.get(key) for row in predictions] for key in ("label", "confidence")}, ensure_ascii=False)
        + "\n"
    )


def confusion(gold: Sequence[str], predicted: Sequence[str], labels: Sequence[str]) -> str:
    """A row for each true label and a column for each predicted one; with many labels, a row for each pair seen."""
    counts, text = Counter(zip(gold, predicted, strict=True)), io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    if len(labels) > MANY_CLASSES:
        table.writerow(["true", "predicted", "count"])
        table.writerows([*map(csv_cell, pair), count] for pair, count in counts.most_common())
        return text.getvalue()
    table.writerow(["true \\ predicted", *map(csv_cell, labels)])
    table.writerows(
        [csv_cell(true), *(counts[true, guess] for guess in labels)] for true in dict.fromkeys([*labels, *gold])
    )
    return text.getvalue()
