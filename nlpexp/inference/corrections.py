"""Predictions in the layouts that annotation tools import, so that people can correct them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from nlpexp.data.formats.tools import doccano, label_studio
from nlpexp.data.formats.tools.marked import Marked, Project
from nlpexp.data.rows import SUGGESTED
from nlpexp.data.sources import Source
from nlpexp.inference.saved import SavedModel
from nlpexp.tasks.base import Task, overrides
from nlpexp.tasks.shapes import Prediction


def control_to_remember(format: str, source: Source, task: Task, columns: Mapping[str, str]) -> dict[str, str]:
    """Of a run that is trained on an export of Label Studio, which rejects an import that differs from it."""
    if format != label_studio.FORMAT.name:
        return {}
    table = source.tables("train", task.fields)[0]
    controls = table.controls if isinstance(table, label_studio.ExportTable) else {}
    answer = next((columns.get(field.name, "") for field in task.fields if field.answer), "")
    return controls.get(answer) or (next(iter(controls.values())) if len(controls) == 1 else {})


def project_of(saved: SavedModel, from_name: str | None, to_name: str | None) -> Project:
    """A run that was trained on an export of Label Studio knows that project's control, and the keys of its data."""
    usual, reading = Project(), saved.manifest.get("reading", {})
    from_studio = reading.get("format") == label_studio.FORMAT.name
    known = {field: name for field, name in saved.manifest["columns"].items() if from_studio and isinstance(name, str)}
    control = next((known.get(field.name) for field in saved.task.fields if field.answer), None)
    return Project(
        from_name or control or usual.from_name,
        to_name or reading.get("to_name", usual.to_name),
        known.get("text", usual.text),
        known.get("text_pair", usual.pair),
        reading.get("control", usual.control),
    )


def tool_layouts(task: Task, project: Project) -> dict[str, Callable[[Sequence[Any], Sequence[Prediction]], str]]:
    if not overrides(task, Task.marked):
        return {}

    def marked(record: Any, row: Prediction) -> Marked:
        return replace(task.marked(record, row), notes={SUGGESTED: row[SUGGESTED]} if SUGGESTED in row else {})

    return {
        "label_studio": lambda records, rows: label_studio.write(list(map(marked, records, rows)), project),
        "doccano": lambda records, rows: doccano.write(list(map(marked, records, rows))),
    }
