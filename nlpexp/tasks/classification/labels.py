"""The kind of problem and its labels, from the training split."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.tasks.classification.records import Code, Label, Text, name_of

Problem = Literal["auto", "single_label", "multi_label", "regression"]

MANY_CLASSES = 1000  # above it nothing is kept for every class of every row, nor for every pair of classes
TOP_CLASSES = 20


def labels_of(record: Text) -> list[Label]:
    return [] if record.label is None else record.label if isinstance(record.label, list) else [record.label]


def names_of(record: Text) -> list[str]:
    return list(map(name_of, labels_of(record)))


def as_words(label: str) -> str:
    """`book_flight` and `BookFlight` say "book flight". A code such as `104` or `LABEL_3` says nothing."""
    words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", label).split()).lower()
    is_code = len(words.encode()) < 2 or re.fullmatch(r"[^\W\d]* ?\d[\d ]*", words)
    return "" if is_code else words


def lone_share(train: Sequence[Text]) -> float:
    """Of rows that are alone in their class. About as many new rows are of a class that train lacks (Good, 1953)."""
    counts = Counter(name for record in train for name in names_of(record))
    return sum(count == 1 for count in counts.values()) / len(train)


def strangers(trained: Sequence[Text], held: Sequence[Text], known: Iterable[str]) -> list[Text]:
    """The held-out rows whose class has no trained row, and is not `known` otherwise."""
    classes = {*known, *(name for record in trained if not record.context for name in names_of(record))}
    return [record for record in held if classes.isdisjoint(names_of(record))]


def as_number(label: Any) -> float | None:
    try:
        number = float(label)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _has_decimal_comma(label: Any) -> bool:
    return isinstance(label, str) and bool(re.fullmatch(r"[-+]?\d+,\d+", label))


def number_of(record: Text) -> float:
    label = record.label.replace(",", ".") if _has_decimal_comma(record.label) else record.label  # type: ignore[union-attr]
    if (number := as_number(label)) is None:
        raise DataError(
            f"{record.place}: the label {record.label!r} is not a number. Mend it, or set task.problem=single_label."
        )
    return number


def detect_problem(train: Sequence[Text]) -> str:
    """Lists mean several labels, and fractions mean regression. Whole numbers and codes are classes."""
    if any(isinstance(record.label, list) for record in train):
        return "multi_label"
    if any(isinstance(record.label, Code) for record in train):
        return "single_label"
    counts = Counter(record.label for record in train)
    numbers = [
        number for label, count in counts.items() if (number := as_number(label)) is not None for _ in range(count)
    ]
    with_commas = set(filter(_has_decimal_comma, counts))
    commas = [record for record in train if record.label in with_commas] if with_commas else []
    if commas and 2 * (len(commas) + len(numbers)) > len(train):
        raise DataError(
            f"{commas[0].place}: the label {commas[0].label} may have a decimal comma, or be two labels. "
            "Add task.problem=regression, or task.label_separator=','."
        )
    fractional = any(not number.is_integer() for number in numbers)
    return "regression" if fractional and 2 * len(numbers) > len(train) else "single_label"


def find_labels(train: Sequence[Text], given: Sequence[Label] | None) -> dict[str, Label]:
    """Each label's name with the user's spelling of it, in the given order, or else sorted with numbers by value."""
    found = {name_of(label): label for record in reversed(train) for label in labels_of(record)}
    if given is None:
        return dict(
            sorted(found.items(), key=lambda item: (as_number(item[0]) is None, as_number(item[0]) or 0, item[0]))
        )
    given = [Code(label) if isinstance(label, str) and isinstance(found.get(label), Code) else label for label in given]
    names = {name_of(label): found.get(name_of(label), label) for label in given}
    for record in train:
        for label in labels_of(record):
            if name_of(label) not in names:
                raise DataError(
                    f"{record.place}: the label {label!r} is not in task.classes. Add it there, or mend the row."
                )
    return names


@dataclass(frozen=True)
class LabelSpace:
    """What a classifier chooses among."""

    problem: str
    names: list[str] = field(default_factory=list)
    """In the order of the logits."""
    spellings: dict[str, Label] = field(default_factory=dict)
    """The user's, by name."""
    positive: str | None = None
    """The label whose F1 is reported."""
    weights: list[float] | None = None
    """In the loss. With several labels a row, a weight is that of the label's presence."""

    def __post_init__(self) -> None:
        # A code that was saved comes back as plain text.
        self.spellings.update({name: Code(name) for name in self.spellings if name_of(str(name)) != name})

    @property
    def is_exclusive(self) -> bool:
        return self.problem == "single_label"

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.names)}

    def truth_of(self, record: Text) -> np.ndarray:
        """[labels]: whether the record has each."""
        truth = np.zeros(len(self.names), bool)
        truth[[self._index_of[name] for name in names_of(record) if name in self._index_of]] = True
        return truth

    def target_of(self, record: Text) -> Any:
        if self.problem == "multi_label":
            return self.truth_of(record).astype(np.float32)
        names = names_of(record)
        if self.is_exclusive:
            return self._index_of.get(names[0], -1) if names else -1
        return np.array([number_of(record) if names else 0], np.float32)

    def counts(self, train: Sequence[Text]) -> dict[str, int]:
        counts = Counter(name for record in train for name in names_of(record))
        return {name: counts[name] for name in self.names}

    def weighted(self, wanted: str | Mapping[Any, float], train: Sequence[Text]) -> "LabelSpace":
        """With one label a row, the weights are scaled to a mean of 1 over train, so the rate keeps its meaning."""
        if self.problem == "regression":
            raise ConfigError("task.class_weights needs classes, and the problem is regression. Drop it.")
        counts, rows = self.counts(train), len(train)
        if isinstance(wanted, str):
            weights = [(1 if self.is_exclusive else max(1, rows - count)) / max(1, count) for count in counts.values()]
        else:
            for label in sorted(wanted.keys() - counts.keys()):
                raise ConfigError(f"task.class_weights names {label}, which is not a label. {suggest(label, counts)}")
            weights = [wanted.get(label, 1.0) for label in counts]
        mean = sum(weight * count for weight, count in zip(weights, counts.values(), strict=True)) / rows
        return replace(self, weights=[weight / mean for weight in weights] if self.is_exclusive else weights)


def read_class_weights(given: Any) -> Any:
    """Hydra's grammar leaves a mapping as text where a key is not ASCII, or has a space."""
    if isinstance(given, str) and given != "balanced":
        pairs = [item.rpartition(":") for item in given.removeprefix("{").removesuffix("}").split(",")]
        if not all(label.strip() and (as_number(weight) or 0) > 0 for label, _, weight in pairs):
            raise ConfigError(f"task.class_weights={given} should be balanced, or a mapping such as {{spam:3,ham:1}}.")
        given = {label.strip().strip("'\""): float(weight) for label, _, weight in pairs}
    return {name_of(label): weight for label, weight in given.items()} if isinstance(given, dict) else given
