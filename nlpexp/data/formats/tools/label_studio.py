"""Label Studio: its exports as JSON, JSON-MIN, CSV and TSV, and predictions for it to import.

Each control of the labelling interface becomes a column, under its own name.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from nlpexp.data.findings import Findings
from nlpexp.data.formats.base import FileFormat, Glimpse
from nlpexp.data.formats.delimited import read_delimited
from nlpexp.data.formats.objects import json_rows, table_of_objects
from nlpexp.data.formats.tools import label_studio_audio
from nlpexp.data.formats.tools.marked import NO_SPANS, Marked, Project
from nlpexp.data.formats.tools.votes import Votes
from nlpexp.data.rows import Answer, Reading, Row, Table

ANSWER_KEYS = ("annotations", "completions", "predictions")
BOOKKEEPING = {"annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
USUAL = "label"

Answers = dict[str, Any]
"""Of one annotation, by control."""
LABEL_CONTROLS = {"choices", "taxonomy", "rating", "number"}
PATH_JOINT = " > "


@dataclass
class ExportTable(Table):
    controls: dict[str, dict[str, str]] = field(default_factory=dict)
    """By name, what an import must repeat of each: its `to_name`, and for labels its type, as `control`."""


def _is_task(row: dict[str, Any]) -> bool:
    is_alone = isinstance(row.get("task"), dict) and "result" in row  # as cloud storage gets an annotation
    return is_alone or (isinstance(row.get("data"), dict) and any(isinstance(row.get(k), list) for k in ANSWER_KEYS))


def fits(file: Glimpse) -> bool:
    if not file.is_json:
        return {"annotator", "annotationid"} <= set(file.cells[0])
    return any(_is_task(row) or {"annotator", "annotation_id"} <= row.keys() for row in file.objects)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _items(value: dict[str, Any], has_audio: bool) -> tuple[Answer, list[Any]] | None:
    """None for relations, and for what is said about one region, unless that is its transcript."""
    if "start" in value:
        if has_audio and isinstance(value.get("text"), list):
            return "text", [value]
        return ("spans", [value]) if "labels" in value else None
    if isinstance(paths := value.get("taxonomy"), list):
        return "labels", [PATH_JOINT.join(map(str, path)) if isinstance(path, list) else path for path in paths]
    for key in (key for key in ("choices", "rating", "number", "text") if key in value):
        return "text" if key == "text" else "labels", value[key] if isinstance(value[key], list) else [value[key]]
    return None


def _cell(kind: Answer, items: list[Any]) -> Any:
    return items if kind == "spans" or len(items) > 1 else next(iter(items), None)


class _Export:
    def __init__(self, has_audio: bool) -> None:
        self.kinds: dict[str, Answer] = {}
        self.controls: dict[str, dict[str, str]] = defaultdict(dict)
        self.findings, self.is_flat, self._has_audio = Findings(), False, has_audio

    def _read(self, control: str, value: dict[str, Any]) -> list[Any] | None:
        if not (typed := _items(value, self._has_audio)):
            return None
        self.kinds[control] = typed[0]
        for key in LABEL_CONTROLS & value.keys():
            self.controls[control]["control"] = key
        return typed[1]

    def _answers(self, annotation: dict[str, Any]) -> Answers:
        found: dict[str, list[Any]] = defaultdict(list)
        for result in _objects(annotation.get("result")):
            control, value = str(result.get("from_name", USUAL)), result.get("value")
            if isinstance(value, dict) and (items := self._read(control, value)) is not None:
                found[control] += items
                self.controls[control] |= {"to_name": str(result["to_name"])} if "to_name" in result else {}
        return {control: _cell(self.kinds[control], items) for control, items in found.items()}

    def of_task(self, row: Row) -> tuple[Row, list[Answers]]:
        task = row.values
        if isinstance(task.get("task"), dict):
            task = task["task"] | {"annotations": [task]}
        key = next((key for key in ANSWER_KEYS if key in task), "")
        done = [one for one in _objects(task.get(key)) if not (one.get("was_cancelled") or one.get("skipped"))]
        if key == "predictions":
            message = "Tasks were never in Label Studio and hold only predictions, which are read as their answers"
            self.findings.add("predictions", row.place(), message)
        if (truths := [annotation for annotation in done if annotation.get("ground_truth")]) and len(done) > 1:
            self.findings.add("ground_truth", row.place(), "Of several annotations, the ground truth is taken")
        data = task["data"] if isinstance(task.get("data"), dict) else {}
        return row.with_values({"id": task.get("id")} | data), list(map(self._answers, truths or done))

    def of_flat_rows(self, rows: Sequence[Row]) -> tuple[Row, list[Answers]]:
        """JSON-MIN and CSV have a row for each annotation, and do not tell the task's data from the answers."""
        found, self.is_flat = list[Answers](), True
        for row in rows:
            found.append({name: value for name, value in row.values.items() if name not in BOOKKEEPING})
            for name, value in found[-1].items():
                if isinstance(value, str) and value.startswith(('{"', '[{"')):
                    with suppress(ValueError, RecursionError):
                        value = json.loads(value)
                parts = [self._read(name, part) for part in _objects(value if isinstance(value, list) else [value])]
                if any(part is not None for part in parts):
                    value = _cell(self.kinds[name], [item for part in parts for item in part or ()])
                found[-1][name] = None if value == "" else value
        is_done = [row.values.get("annotation_id") not in (None, "") for row in rows]
        return rows[0].with_values(found[0]), [answers for answers, done in zip(found, is_done, strict=True) if done]

    def tasks(self, rows: Iterable[Row]) -> Iterator[tuple[Row, list[Answers]]]:
        groups: dict[object, list[Row]] = defaultdict(list)
        for number, row in enumerate(rows):
            is_flat = "annotation_id" in row.values and "id" in row.values
            groups[str(row.values["id"]) if is_flat else number].append(row)
        for first, *others in groups.values():
            if first.problem:
                yield first, []
            elif _is_task(first.values) or isinstance(first.values.get("data"), dict):
                yield self.of_task(first)
            else:
                yield self.of_flat_rows([first, *others])


def _given(annotations: Sequence[Answers], control: str, kind: Answer | None) -> list[Any]:
    """Submitting without a span says that there is none. Submitting without a choice says nothing."""
    answers = [annotation.get(control) for annotation in annotations]
    return [answer or [] for answer in answers] if kind == "spans" else [one for one in answers if one is not None]


def _marked_columns(table: Table) -> list[str]:
    """Those that hold what the first spans quote. An export names its text's control, and not the column."""
    for row in table.sample():
        quotes = [span["text"] for cell in row.values.values() for span in _objects(cell) if span.get("text")]
        if quotes:
            return [name for name, cell in row.values.items() if isinstance(cell, str) and str(quotes[0]) in cell]
    return []


def read(path: Path, reading: Reading) -> ExportTable:
    has_audio = any(wanted.content == "audio" for wanted in reading.fields)
    export, votes, is_json = _Export(has_audio), Votes(), Glimpse(path, reading, False).is_json
    tasks = list(export.tasks(json_rows(path, reading.encoding) if is_json else read_delimited(path, reading).rows))
    answered = dict.fromkeys(export.kinds)
    for row, annotations in (task for task in tasks if not task[0].problem):
        for name in dict.fromkeys([*export.kinds, *(name for annotation in annotations for name in annotation)]):
            given = _given(annotations, name, export.kinds.get(name))
            row.values[name] = votes.decide(name, given, row.place())
            if row.values[name] == [] and export.kinds.get(name) == "spans":
                row.values[name] = NO_SPANS
            answered |= {name: None} if any(answer != given[0] for answer in given) else {}
        if len(export.kinds) == 1:  # the name that stored runs know it by
            row.values.setdefault(USUAL, row.values[next(iter(export.kinds))])
    table = ExportTable(**vars(table_of_objects(path, lambda: (row for row, _ in tasks))), controls=export.controls)
    for kind in get_args(Answer):
        table.offer(reading.fields, kind, [name for name, found in export.kinds.items() if found == kind])
    if has_audio:
        regions = [name for name, kind in export.kinds.items() if kind == "spans"]
        label_studio_audio.to_clips(table, regions, reading, is_flat=export.is_flat)
    elif "spans" in export.kinds.values() and len(texts := _marked_columns(table)) == 1:
        table.defaults.setdefault("text", texts[0])
    table.findings.absorb(export.findings)
    votes.report(table.findings, list(answered))
    return table


def _of_labels(labels: Sequence[str], control: str) -> Any:
    if control == "taxonomy":
        return [label.split(PATH_JOINT) for label in labels]
    if control == "choices":
        return labels
    return int(float(labels[0])) if control == "rating" else float(labels[0])


def write(rows: Sequence[Marked], project: Project) -> str:
    """Tasks with pre-annotations. Its offsets count code points, as Python's do."""
    names = {"from_name": project.from_name, "to_name": project.to_name}

    def task(row: Marked) -> str:
        values: list[tuple[str, dict[str, Any]]] = [
            ("labels", {"start": start, "end": end, "text": row.text[start:end], "labels": [kind]})
            for start, end, kind in row.spans or ()
        ]
        values += [(project.control, {project.control: _of_labels(row.labels, project.control)})] if row.labels else []
        results = [{"id": f"r{n}", **names, "type": kind, "value": value} for n, (kind, value) in enumerate(values)]
        prediction = {"model_version": "nlpexp", "result": results} | (
            {} if row.score is None else {"score": row.score}
        )
        data = {"id": row.id, project.text: row.text} | ({} if row.pair is None else {project.pair: row.pair})
        return json.dumps({"data": data | row.notes, "predictions": [prediction]}, ensure_ascii=False)

    return "[" + ",\n".join(map(task, rows)) + "]\n"


FORMAT = FileFormat("label_studio", read, fits, ("json", "lines"))
