"""Classification's way from rows to records, and back."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from nlpexp.data.findings import Findings
from nlpexp.data.rows import Row
from nlpexp.tasks.classification.forms import EmptyLists, LabelForm, infer_form
from nlpexp.tasks.classification.labels import labels_of
from nlpexp.tasks.classification.records import Label, Text, name_of, read_text

AUTO = "auto"


class Reading:
    if TYPE_CHECKING:  # the task's
        problem: Any
        paired: bool
        earlier: Any
        classes: list[Label] | None
        ignored: set[str]
        label_separator: str | None
        empty_lists: EmptyLists
        mark_spans: bool
        form: LabelForm

    def read(self, row: Row, id: str | int, findings: Findings) -> Text:
        separator = None if self.label_separator == AUTO else self.label_separator
        return self.form.apply(read_text(row, id, ignored=self.ignored, separator=separator, marked=self.mark_spans))

    def survey(self, train: Sequence[Text], findings: Findings) -> None:
        self.form = infer_form(
            train,
            findings,
            problem=self.earlier.kind if self.earlier and self.problem == AUTO else self.problem,
            classes=self.classes,
            finds_separator=self.label_separator == AUTO,
            empty_lists=self.empty_lists,
        )

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_pair = isinstance(value, list | tuple) and len(value) == 2 and self.paired
        return {"text": value[0], "text_pair": value[1]} if is_pair else {"text": value}

    def as_row(self, record: Text) -> dict[str, Any]:
        label = record.label
        row = {
            "id": record.id,
            "text": record.text,
            "text_pair": record.pair,
            "label": list(map(name_of, label))
            if isinstance(label, list)
            else label
            if label is None
            else name_of(label),
            "spans": record.spans,
        }
        return {key: value for key, value in row.items() if value is not None}

    def stratum(self, record: Text) -> Hashable:
        label = record.label
        return None if isinstance(label, list) or "." in str(label) else str(label)

    def labels_in(self, record: Text) -> list[Hashable]:
        return [] if getattr(self, "kind", self.problem) == "regression" else list(map(name_of, labels_of(record)))

    def content_of(self, record: Text) -> tuple[Any, Any]:
        return (record.text, record.pair, record.spans), sorted(map(name_of, labels_of(record)))
