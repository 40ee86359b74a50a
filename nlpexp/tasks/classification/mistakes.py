"""A run's errors, for people to read."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from nlpexp.io.escaping import csv_cell
from nlpexp.tasks.classification.records import Text

CONFUSIONS_SHOWN = 20
EXAMPLES_SHOWN = 3
CHARACTERS_SHOWN = 200


@dataclass
class Mistake:
    record: Text
    gold: Any
    prediction: Any
    confidence: float | None


def gravest_first(
    records: Sequence[Text], gold: Sequence[Any], guesses: Sequence[Any], confidences: Sequence[Any]
) -> list[Mistake]:
    """The most confident, or for numbers the furthest off. With several labels, the least sure one counts."""
    found = []
    for record, true, guess, confidence in zip(records, gold, guesses, confidences, strict=True):
        if isinstance(true, list):
            true, guess, confidence = ", ".join(sorted(true)), ", ".join(sorted(guess)), min(confidence, default=0)
        if true != guess:
            found.append(Mistake(record, true, guess, confidence))
    return sorted(
        found, key=lambda error: -(abs(error.gold - error.prediction) if error.confidence is None else error.confidence)
    )


def table(mistakes: Sequence[Mistake], *, paired: bool) -> str:
    rows = [["id", *(["text", "text_pair"] if paired else ["text"]), "gold", "prediction", "confidence", "place"]]
    for error in mistakes:
        texts = [error.record.text, error.record.pair] if paired else [error.record.text]
        cells = [error.record.id, *texts, error.gold, error.prediction, error.confidence, error.record.place]
        rows.append(list(map(csv_cell, cells)))
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def commonest_confusions(mistakes: Sequence[Mistake]) -> str:
    pairs = defaultdict(list)
    for error in mistakes:
        pairs[error.gold, error.prediction].append(error)
    lines = []
    for (gold, prediction), some in sorted(pairs.items(), key=lambda item: -len(item[1]))[:CONFUSIONS_SHOWN]:
        lines.append(f"{gold} taken for {prediction}: {len(some):,} of {len(mistakes):,} errors")
        for error in some[:EXAMPLES_SHOWN]:
            text = " ".join(" | ".join(filter(None, (error.record.text, error.record.pair))).split())
            lines.append(f"  {error.confidence:.2f}  {text[:CHARACTERS_SHOWN]}")
        lines.append("")
    return "\n".join(lines) or "There are no errors.\n"
