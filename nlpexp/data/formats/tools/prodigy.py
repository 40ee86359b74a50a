"""Prodigy's `db-out`: a row for each question that someone answered, with accept, reject or ignore."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.objects import json_rows, table_of_objects
from nlpexp.data.formats.tools.marked import NO_SPANS
from nlpexp.data.formats.tools.votes import Votes
from nlpexp.data.offsets import UNITS_COLUMN
from nlpexp.data.rows import Reading, Row, Table

OWN_KEYS = {"_input_hash", "_task_hash", "_view_id", "_session_id", "spans", "accept", "label", "tokens", "meta"}
UNREAD = {"answer", "tokens", "options", "accept", "spans", "label", "meta", "versions"}


def fits(file: Glimpse) -> bool:
    return any(row.get("answer") in ("accept", "reject", "ignore") and OWN_KEYS & row.keys() for row in file.objects)


def _answer(row: Row) -> str:
    return str(row.values.get("answer")).strip().lower()


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _spans(rows: Sequence[Row]) -> list[Any] | None:
    """Of one annotator, who may have gone over the text once for each type."""
    accepted = [row for row in rows if _answer(row) == "accept"]
    spans = [span for row in accepted for span in _listed(row.values.get("spans"))]
    return [s for s in spans if not isinstance(s, dict) or s.get("answer", "accept") == "accept"] if accepted else None


def _labels(rows: Sequence[Row], only: str | None) -> Any:
    """With `only` one label in the whole file, rejecting it is an answer too."""
    if only:
        answers = [answer for answer in map(_answer, rows) if answer in ("accept", "reject")]
        return {only: int(answers[-1] == "accept")} if answers else None
    accepted = [row.values for row in rows if _answer(row) == "accept"]
    labels = [label for values in accepted for label in _listed(values.get("accept", values.get("label")))]
    return [label for index, label in enumerate(labels) if label not in labels[:index]] if accepted else None


def _note(rows: Sequence[Row], only: str | None, findings: Findings) -> None:
    for row in rows:
        if only and _answer(row) == "reject":
            findings.add(
                "rejected", row.place(), f"Every question was about {only}, so rejected rows are its negatives"
            )
        elif not row.problem and _answer(row) != "accept":
            findings.add("rejected", row.place(), "Rows that were rejected, ignored or not answered give no answer")
        elif row.values.get("_view_id") == "ner":
            message = "Rows answer a question about one span, so the other entities of their text may be unmarked"
            findings.add("partial_spans", row.place(), message)


def read(path: Path, reading: Reading) -> Table:
    rows, votes = list(json_rows(path, reading.encoding)), Votes()
    keys = {key for row in rows for key in row.values}
    asked = {str(row.values["label"]) for row in rows if "label" in row.values}
    only = asked.pop() if len(asked) == 1 and not {"accept", "spans"} & keys else None
    texts: dict[object, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for number, row in enumerate(rows):
        values = row.values
        text = (str(values["_input_hash"]), str(values.get("text"))) if "_input_hash" in values else number
        texts[text][str(values.get("_annotator_id", values.get("_session_id")))].append(row)

    def merged(annotators: Sequence[list[Row]]) -> Row:
        first, found = annotators[0][0], dict[str, Any]()
        if "spans" in keys:
            given = [spans for answers in annotators if (spans := _spans(answers)) is not None]
            chosen = votes.decide("spans", given, first.place())
            found |= {"spans": NO_SPANS if chosen == [] else chosen, UNITS_COLUMN: "characters"}
        if {"accept", "label"} & keys:
            given = [labels for answers in annotators if (labels := _labels(answers, only)) is not None]
            found["label"] = votes.decide("label", given, first.place())
        meta = first.values["meta"] if isinstance(first.values.get("meta"), dict) else {}
        data = {key: value for key, value in first.values.items() if key not in UNREAD and not key.startswith("_")}
        return first if first.problem else first.with_values(data | {f"meta.{k}": v for k, v in meta.items()} | found)

    kept = [merged(list(annotators.values())) for annotators in texts.values()]
    table = table_of_objects(path, lambda: kept)
    table.offer(reading.fields, "spans", ["spans"] if "spans" in table.columns else [])
    _note(rows, only, table.findings)
    votes.report(table.findings, ["spans", "label"])
    return table


FORMAT = FileFormat("prodigy", read, fits, ("json",))
