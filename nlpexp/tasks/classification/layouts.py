"""Predictions in the layouts that benchmarks, spreadsheets and annotation tools want."""

import csv
import io
import json
from collections import Counter
from collections.abc import Sequence

from nlpexp.data.formats.tools.marked import Marked
from nlpexp.errors import ConfigError
from nlpexp.io.escaping import csv_cell
from nlpexp.tasks.classification import mistakes
from nlpexp.tasks.classification.answers import guess_of
from nlpexp.tasks.classification.labels import MANY_CLASSES, LabelSpace
from nlpexp.tasks.classification.records import Text, name_of
from nlpexp.tasks.classification.scoring import sides_of
from nlpexp.tasks.shapes import Prediction, labelled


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


def marked(space: LabelSpace, record: Text, prediction: Prediction) -> Marked:
    if space.problem == "regression":
        raise ConfigError("Annotation tools take labels, and this run predicts numbers. Drop layout.")
    label, confidence = prediction["label"], prediction["confidence"]
    labels = [name_of(item) for item in (label if isinstance(label, list) else [label]) if item is not None]
    score = min(confidence, default=None) if isinstance(confidence, list) else confidence
    return Marked(record.id, record.text, labels=labels, pair=record.pair, score=score)


def reports(
    space: LabelSpace,
    split: str,
    records: Sequence[Text],
    predictions: Sequence[Prediction],
    *,
    paired: bool,
    submission: str | None,
) -> dict[str, str]:
    """The files beside a split's predictions, as name and text."""
    files = {"test_results.json": lists(predictions)} if split == "test" else {}
    if space.is_exclusive and split == "test" and submission:
        files[submission] = clue(predictions)
    records, predictions = labelled(records, predictions)
    if not records:
        return files
    sides = sides_of(space, records, predictions)
    errors = mistakes.gravest_first(records, *sides, [row.get("confidence") for row in predictions])
    files[f"{split}_errors.csv"] = mistakes.table(errors, paired=paired)
    if space.is_exclusive:
        files[f"{split}_confusion.csv"] = confusion(*sides, space.names)
        files[f"{split}_mistakes.txt"] = mistakes.commonest_confusions(errors)
    return files
