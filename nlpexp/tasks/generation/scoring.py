"""An input is scored once, against all of its references."""

import csv
import io
import json
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nlpexp.io.escaping import csv_cell
from nlpexp.tasks.generation.planning import parsed
from nlpexp.tasks.generation.records import Exchange, by_input
from nlpexp.tasks.shapes import Prediction, Review, Scores, labelled
from nlpexp.tasks.text_scores import corpus_score, ngram_counts, rouge

LOSS = "loss"
OF_TEXT, OF_JSON = ("exact_match", "chrf", "bleu", "rougeL"), ("valid_json", "field_f1")
BY_NGRAMS = ("chrf", "bleu")
MOST_FIELDS = 100  # that get a score of their own

Fields = Counter[tuple[str, str]]


def fields_of(value: Any) -> Fields:
    """Each value with its path. The items of a list share its path, and null is no value."""
    found, waiting = Fields(), [("", value)]
    while waiting:
        path, value = waiting.pop()
        if isinstance(value, dict):
            waiting += [(f"{path}.{key}" if path else key, item) for key, item in value.items()]
        elif isinstance(value, list):
            waiting += [(path, item) for item in value]
        elif value is not None:
            found[path, json.dumps(value)] += 1
    return found


def _spelling(text: str) -> str:
    """JSON is the same whatever its spaces and the order of its keys."""
    return text if (value := parsed(text)) is None else json.dumps(value, sort_keys=True)


def _f1(true: Fields, found: Fields) -> list[float]:
    return [2 * (true & found).total(), true.total() + found.total()]


def _ratio(tallies: Sequence[float]) -> float:
    return tallies[0] / tallies[1] if tallies[1] else 0.0


def _nearest_fields(record: Exchange, text: str) -> tuple[Fields, Fields]:
    found = fields_of(parsed(text))
    return max((fields_of(parsed(one)) for one in record.answers), key=lambda true: _ratio(_f1(true, found))), found


def _is_exact(record: Exchange, text: str) -> bool:
    return _spelling(text) in map(_spelling, record.answers)


@dataclass
class Scorer:
    names: tuple[str, ...]
    """The scores of written answers. Plain text has none."""
    bleu_tokenizer: str

    def tallies(self, record: Exchange, row: Prediction, metric: str) -> Sequence[float]:
        if metric == LOSS:
            count = row.get("loss_tokens", 0)
            return [count and row[LOSS] * count, count]
        text = row["text"]
        if metric in BY_NGRAMS:
            return ngram_counts(metric, text, record.answers, self.bleu_tokenizer)
        if metric == "field_f1":
            return _f1(*_nearest_fields(record, text))
        if metric == "rougeL":
            return [rouge(text, record.answers, metric)[metric], 1]
        return [int(parsed(text) is not None if metric == "valid_json" else _is_exact(record, text)), 1]

    def _total(self, metric: str, tallies: Sequence[Any]) -> float:
        return corpus_score(metric, tallies) if metric in BY_NGRAMS else float(_ratio(np.sum(tallies, 0)))

    def score(self, records: Sequence[Exchange], predictions: Sequence[Prediction]) -> Scores:
        """While the loss selects, rows have no text. Those of a baseline have no loss."""
        pairs = [(record, predictions[index]) for index, record in by_input(records).items()]
        has_loss = any(row.get(LOSS) is not None for _, row in pairs)
        names = (self.names if "text" in predictions[0] else ()) + (LOSS,) * has_loss
        scores = {name: self._total(name, [self.tallies(*pair, name) for pair in pairs]) for name in names}
        if LOSS in scores and not self.names:
            scores["perplexity"] = math.exp(min(scores[LOSS], 100))
        if "chrf" in scores:
            scores["unfinished"] = sum(not row.get("finished", True) for _, row in pairs) / len(pairs)
        return scores | (_by_field(pairs) if "field_f1" in scores else {})

    def _expected(self, record: Exchange, text: str) -> str:
        """The reference that is nearest to the answer."""
        if _is_exact(record, text) or len(record.answers) == 1:
            return text if _is_exact(record, text) else record.answers[0]
        return max(record.answers, key=lambda one: corpus_score("chrf", [ngram_counts("chrf", text, [one])]))

    def review(self, record: Exchange, row: Prediction, metric: str) -> Review:
        tallies = self.tallies(record, row, metric)
        value = self._total(metric, [tallies])
        if not self.names:
            return Review(tallies, -value, record.text, "", f"loss {value:.3f}", "graded")
        if metric in ("exact_match", "valid_json"):  # among the wrong ones, the furthest come first
            value += self._total("chrf", [self.tallies(record, row, "chrf")])
        merit = -value if metric == LOSS else value
        return Review(tallies, merit, record.text, self._expected(record, row["text"]), row["text"])

    def errors(self, records: Sequence[Exchange], predictions: Sequence[Prediction]) -> str:
        """As CSV, with each row's own scores, the worst first."""
        names, rows = [name for name in self.names if name != "exact_match"], []
        for record, row in zip(*labelled(records, predictions), strict=True):
            if not _is_exact(record, text := row["text"]):
                scores = [round(self._total(name, [self.tallies(record, row, name)]), 4) for name in names]
                texts = [record.text, self._expected(record, text), text]
                rows.append([record.id, *texts, *scores, row["finished"], record.place])
        table = csv.writer(stream := io.StringIO())
        table.writerow(["id", "text", "expected", "found", *names, "finished", "place"])
        table.writerows(map(csv_cell, row) for row in sorted(rows, key=lambda row: row[4]))
        return stream.getvalue()


def _by_field(pairs: Sequence[tuple[Exchange, Prediction]]) -> Scores:
    def paths(fields: Fields) -> Iterator[str]:
        return (path for path, _ in fields.elements())

    right, expected, written = Counter[str](), Counter[str](), Counter[str]()
    for true, found in (_nearest_fields(record, row["text"]) for record, row in pairs):
        right.update(paths(true & found))
        expected.update(paths(true))
        written.update(paths(found))
    common = sorted(path for path, _ in expected.most_common(MOST_FIELDS) if path)
    return {f"field_f1/{path}": 2 * right[path] / (expected[path] + written[path]) for path in common}
