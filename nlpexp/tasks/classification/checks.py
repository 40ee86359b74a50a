"""What classification refuses or remarks on, in the data and in its settings."""

from collections.abc import Sequence
from typing import Any

from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.tasks.classification.labels import MANY_CLASSES, LabelSpace, names_of
from nlpexp.tasks.classification.records import Label, Text, meant, name_of
from nlpexp.tasks.shapes import note_unseen

TOTALS = ("total", "totals", "grand total", "sum", "合计", "总计")
WITHHELD = ("-1", "-1.0")
_FOR_SINGLE_LABELS = ("positive_label", "submission", "abstain_below", "margin")
IDLE_BY_PROBLEM = {
    "single_label": ("threshold",),
    "multi_label": _FOR_SINGLE_LABELS,
    "regression": ("threshold", "classes", "calibrated", "label_smoothing", *_FOR_SINGLE_LABELS),
}


def require_sound_labels(space: LabelSpace, positive_label: Label | None) -> None:
    if len(space.names) < (2 if space.is_exclusive else 1):
        raise DataError(
            f"The training rows have only the labels {space.names}. Check dataset.columns.label and dataset.limit."
        )
    if positive_label is not None and space.positive not in space.names:
        raise ConfigError(f"task.positive_label is not a label. {suggest(name_of(positive_label), space.names)}")


def require_teachable(teacher: Any, *, paired: bool) -> None:
    if teacher.paired != paired:
        reads = "pairs, and train has single texts" if teacher.paired else "single texts, and train has pairs"
        raise ConfigError(f"The teacher reads {reads}. Check dataset.columns.text_pair.")
    if len(teacher.labels) > MANY_CLASSES:
        raise ConfigError(f"A teacher can have up to {MANY_CLASSES:,} labels, not {len(teacher.labels):,}. Drop it.")


def inspect(records: Sequence[Text], findings: Findings, space: LabelSpace, *, paired: bool) -> None:
    is_withheld = "-1" not in space.names and all(r.label is None or str(r.label) in WITHHELD for r in records)
    for record in records:
        if paired != (record.pair is not None):
            needs = "a second text, and this row has none" if paired else "one text, and this row has two"
            raise DataError(f"{record.place}: the training rows have {needs}. Check dataset.columns.text_pair.")
        if isinstance(record.label, list) and space.problem != "multi_label":
            raise DataError(
                f"{record.place}: several labels, in a {space.problem} problem. Set task.problem=multi_label."
            )
        if not record.text or record.pair == "":
            findings.add("empty_texts", record.place, "Rows have an empty text; fill or remove them")
        if record.text.casefold().rstrip(":") in TOTALS:
            findings.add("totals", record.place, "A row looks like a spreadsheet's total; if it is, remove it")
        if is_withheld and record.labelled:
            record.labelled, record.label = False, None
            findings.add("unlabelled", record.place, "All labels are -1, so these rows get a prediction and no score")
        if space.problem != "regression":
            for label in names_of(record):
                if label not in space.spellings:
                    _respell(record, label, space, findings)


def _respell(record: Text, label: str, space: LabelSpace, findings: Findings) -> None:
    """A truth is `true` in JSON, `True` in pandas' CSV and `TRUE` in a spreadsheet's."""
    known = meant(label, space.names) if label.lower() in ("true", "false") else label
    if known in space.spellings and not isinstance(record.label, list):
        record.label = space.spellings[known]
    else:
        note_unseen(findings, record.place, f"label {label}")


def idle_keys(task: Any) -> dict[str, str]:
    idle = dict.fromkeys(IDLE_BY_PROBLEM[task.space.problem], f"the problem is {task.space.problem}")
    if not (task.calibrated and task.space.is_exclusive):
        idle["unknown_share"] = "it is for the calibration of single labels"
    if not task.mark_spans:
        idle["dataset.columns.spans"] = "it is for task.mark_spans=true"
    if not task.output_head.setup.sentence_encoder:
        idle["learn_names"] = "it is for a sentence encoder"
    return idle
