"""The part of classification that no model changes: reading texts, their labels, and their scores."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Annotated, Any

from pydantic import PositiveFloat, StringConstraints

from nlpexp.data.findings import Findings
from nlpexp.data.formats.tools.marked import Marked
from nlpexp.data.rows import EmptyLists, Row
from nlpexp.errors import ConfigError
from nlpexp.tasks.classification import checks, labels, layouts, planning, scoring
from nlpexp.tasks.classification.baselines import baselines
from nlpexp.tasks.classification.forms import LabelForm, infer_form
from nlpexp.tasks.classification.heads import ClassifierHead
from nlpexp.tasks.classification.labels import LabelSpace, Problem, names_of
from nlpexp.tasks.classification.records import FIELDS, Label, Text, meant, name_of, read_text, row_of
from nlpexp.tasks.classification.unlabelled import classes as given_classes
from nlpexp.tasks.label_planning import AUTO
from nlpexp.tasks.label_task import LabelTask
from nlpexp.tasks.shapes import Baseline, Prediction, Review, Scores, Share


@dataclass(kw_only=True)
class LabelledTexts(LabelTask[Text, ClassifierHead]):
    fields = FIELDS

    problem: Problem = "auto"
    classes: given_classes.Given = None
    """A list, a mapping from each label to its description, or a file with a label on each line."""
    positive_label: Label | None = None
    ignore_labels: list[Label] = field(default_factory=lambda: ["-"])
    label_separator: str | None = "auto"
    empty_lists: EmptyLists = "auto"
    checks_numbers: bool = True
    """Labels that look like numbers may be codes or counts, and `NA` is no label."""
    abstain_below: Share | None = None
    class_weights: str | dict[Label, PositiveFloat] | None = None
    mark_spans: bool = False
    submission: Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.class_weights = labels.read_class_weights(self.class_weights)
        self.form, self.space = LabelForm(), LabelSpace(self.problem)
        self._ignored, self._has_lists = set(map(name_of, self.ignore_labels)), False

    @cached_property
    def described(self) -> dict[Label, str]:
        """`classes`, each with its description or "". A trained model does not ask, so it needs no file."""
        return given_classes.read_classes(self.classes)

    # Reading

    def read(self, row: Row, id: str | int, findings: Findings) -> Text:
        separator = None if self.label_separator == AUTO else self.label_separator
        return self.form.apply(read_text(row, id, ignored=self._ignored, separator=separator, marked=self.mark_spans))

    def _given_problem(self) -> str:
        other = self.earlier or self.teacher
        return other.space.problem if other and self.problem == AUTO else self.problem

    def survey(self, train: Sequence[Text], findings: Findings) -> None:
        self._has_lists = any(isinstance(record.label, list) for record in train)
        options: dict[str, Any] = {"finds_separator": self.label_separator == AUTO, "empty_lists": self.empty_lists}
        options["checks_numbers"] = self.checks_numbers
        classes = self._new_classes() or (self.classes and self.earlier.labels) or None
        self.form = infer_form(train, findings, problem=self._given_problem(), classes=classes, **options)
        if self.teacher:
            self.teacher.spell_like({name for record in train for name in names_of(record)})

    def spell_like(self, names: set[str]) -> None:
        """As a teacher: its POSITIVE is the student's positive."""
        alike = {name.casefold(): name for name in sorted(names)}
        spelt = [name if name in names else alike.get(name.casefold(), name) for name in self.labels]
        if spelt != self.labels and len(set(spelt)) == len(spelt) and not self.output_head.words:
            self.load_state(self.state() | {"labels": spelt, "spellings": spelt})

    def shorthand(self, value: Any) -> dict[str, Any]:
        is_pair = isinstance(value, list | tuple) and len(value) == 2 and self.paired
        return {"text": value[0], "text_pair": value[1]} if is_pair else {"text": value}

    def as_row(self, record: Text) -> dict[str, Any]:
        return row_of(record)

    def stratum(self, record: Text) -> Hashable:
        label = record.label
        return None if isinstance(label, list) or "." in str(label) else str(label)

    def labels_in(self, record: Text) -> list[str]:
        return [] if self.space.problem == "regression" else names_of(record)

    def input_text(self, record: Text) -> str:
        return record.both_texts

    def content_of(self, record: Text) -> tuple[Any, Any]:
        return (record.text, record.pair, record.spans), sorted(names_of(record))

    # Labels

    def _found_labels(self, train: Sequence[Text], problem: str) -> dict[str, Label]:
        return {"value": "value"} if problem == "regression" else labels.find_labels(train, self._new_classes())

    def _new_classes(self) -> list[Label] | None:
        return None if self.earlier and self.classes == self.earlier.classes else list(self.described) or None

    def _descriptions(self) -> dict[Label, str]:
        return self.described if self._new_classes() else {}

    def fit(self, train: Sequence[Text], findings: Findings) -> None:
        earlier, problem = self.earlier, self.setting("problem")
        for key, other in (("init_from", earlier), ("teacher", self.teacher)):
            if other and other.space.problem != problem:
                raise ConfigError(f"{key} is a {other.space.problem} run, and task.problem is {problem}. Drop one.")
        found = self._found_labels(train, problem)
        if self.teacher:
            checks.require_teachable(self.teacher, paired=train[0].pair is not None)
            taught = self.teacher.space.spellings
            own = {*found, *(earlier.labels if earlier else ())}
            found |= {name: taught[name] for name in self.lacking_in_train(own, taught, findings, train[0].place)}
        self.labels = self.after_earlier(list(found), findings, train[0].place)
        self.paired = train[0].pair is not None
        if self._new_classes() and problem != "regression" and self.labels != list(found):
            raise ConfigError("task.classes must start with the labels of init_from, in their order. Drop it.")
        spellings = (earlier.space.spellings if earlier else {}) | found
        self.space = LabelSpace(problem, self.labels, spellings, self._positive(self.setting("positive_label")))
        checks.require_sound_labels(self.space, self.positive_label)
        if self.class_weights:
            self.space = self.space.weighted(self.class_weights, train)

    def _positive(self, decided: Any) -> str | None:
        return decided if self.positive_label is None else meant(self.positive_label, self.labels)

    def state(self) -> dict[str, Any]:
        space = self.space
        chosen = {"problem": space.problem, "spellings": list(space.spellings.values()), "positive": space.positive}
        return super().state() | chosen | {"paired": self.paired, "label_form": asdict(self.form)}

    def load_state(self, state: dict[str, Any]) -> None:
        super().load_state(state)
        self.paired, self.form = state["paired"], LabelForm(**state.get("label_form", {}))
        usual = planning.positive_label(tuple(self.labels))[0] if len(self.labels) == 2 else None
        positive = self._positive(state.get("positive", usual))
        spellings = dict(zip(self.labels, state["spellings"], strict=True))
        self.space = LabelSpace(state["problem"], self.labels, spellings, positive, self.space.weights)

    # The data report

    def inspect(self, records: Sequence[Text], findings: Findings) -> None:
        checks.inspect(records, findings, self.space, paired=self.paired)

    def idle_keys(self) -> dict[str, str]:
        return checks.idle_keys(self) | super().idle_keys()

    def describe(self) -> dict[str, Any]:
        spellings = [] if self.space.problem == "regression" else list(self.space.spellings.values())
        return {"labels": spellings, "problem": self.space.problem} | super().describe()

    # Scores and files

    def score(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> Scores:
        return scoring.score(self.space, records, predictions, self.abstain_below)

    def metrics(self) -> dict[str, bool]:
        return scoring.selectable(self.space)

    def formula(self, metric: str) -> str:
        return scoring.FORMULAS.get(metric, "sum_of_ratios")

    def review(self, records: Sequence[Text], predictions: Sequence[Prediction], metric: str) -> Iterator[Review]:
        return scoring.review(self.space, records, predictions, metric)

    def metric_inputs(self, records: Sequence[Text], predictions: Sequence[Prediction]) -> tuple[list[Any], list[Any]]:
        return scoring.metric_inputs(self.space, records, predictions)

    def baselines(self, train: Sequence[Text]) -> dict[str, Baseline]:
        return baselines(train, self.space)

    def layouts(self) -> dict[str, Callable[[Sequence[Text], Sequence[Prediction]], str]]:
        known: dict[str, Any] = {"lists": lambda _, rows: layouts.lists(rows)}
        return known | ({"clue": lambda _, rows: layouts.clue(rows)} if self.space.is_exclusive else {})

    def marked(self, record: Text, prediction: Prediction) -> Marked:
        return layouts.marked(self.space, record, prediction)

    def reports(self, split: str, records: Sequence[Text], predictions: Sequence[Prediction]) -> dict[str, str]:
        return layouts.reports(self.space, split, records, predictions, paired=self.paired, submission=self.submission)
