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
        found += [Mistake(record, true, guess, confidence)] * (true != guess)
    return sorted(
        found, key=lambda own: -(abs(own.gold - own.prediction) if own.confidence is None else own.confidence)
    )


def table(mistakes: Sequence[Mistake], *, paired: bool) -> str:
    rows = [["id", "text", *["text_pair"] * paired, "gold", "prediction", "confidence"]]
    for own in mistakes:
        cells = [own.record.id, own.record.text, *[own.record.pair] * paired, own.gold, own.prediction, own.confidence]
        rows.append(list(map(csv_cell, cells)))
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()


def commonest_confusions(mistakes: Sequence[Mistake]) -> str:
    pairs = defaultdict(list)
    for own in mistakes:
        pairs[own.gold, own.prediction].append(own)
    lines = []
    for (gold, prediction), some in sorted(pairs.items(), key=lambda item: -len(item[1]))[:CONFUSIONS_SHOWN]:
        lines.append(f"{gold} taken for {prediction}: {len(some):,} of {len(mistakes):,} errors")
        for own in some[:EXAMPLES_SHOWN]:
            text = " ".join(" | ".join(filter(None, (own.record.text, own.record.pair))).split())
            lines.append(f"  {own.confidence:.2f}  {text[:CHARACTERS_SHOWN]}")
        lines.append("")
    return "\n".join(lines) or "There are no errors.\n"
