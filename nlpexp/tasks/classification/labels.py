"""The kind of problem and its labels, from the training split."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.tasks.classification.records import Label, Text, name_of

Problem = Literal["auto", "single_label", "multi_label", "regression"]

MANY_CLASSES = 1000  # above it nothing is kept for every class of every row, nor for every pair of classes
TOP_CLASSES = 20


def labels_of(record: Text) -> list[Label]:
    return [] if record.label is None else record.label if isinstance(record.label, list) else [record.label]


def as_words(label: str) -> str:
    """`book_flight` and `BookFlight` say "book flight". A code such as `104` or `LABEL_3` says nothing."""
    words = " ".join(re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]", " ", label).split()).lower()
    is_code = len(words.encode()) < 2 or re.fullmatch(r"[^\W\d]* ?\d[\d ]*", words)
    return "" if is_code else words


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
    """Lists mean several labels, and fractions mean regression. Whole numbers are classes."""
    if any(isinstance(record.label, list) for record in train):
        return "multi_label"
    numbers = [number for record in train if (number := as_number(record.label)) is not None]
    commas = [record for record in train if _has_decimal_comma(record.label)]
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
    names = {name_of(label): found.get(name_of(label), label) for label in given}
    for record in train:
        for label in labels_of(record):
            if name_of(label) not in names:
                raise DataError(
                    f"{record.place}: the label {label!r} is not in task.classes. Add it there, or mend the row."
                )
    return names


def weigh_classes(wanted: str | Mapping[str, float], counts: Mapping[str, int], rows: int, kind: str) -> list[float]:
    """A weight for each label of `counts`. With several labels a row, it is that of the label's presence.

    With one, the weights are scaled to a mean of 1 over the training rows, so that the rate keeps its meaning.
    """
    if kind == "regression":
        raise ConfigError("task.class_weights needs classes, and the problem is regression. Drop it.")
    if not isinstance(wanted, str):
        for label in sorted(wanted.keys() - counts.keys()):
            raise ConfigError(f"task.class_weights names {label}, which is not a label. {suggest(label, counts)}")
        weights = [wanted.get(label, 1.0) for label in counts]
    else:
        weights = [(max(1, rows - count) if kind == "multi_label" else 1) / max(1, count) for count in counts.values()]
    mean = sum(weight * count for weight, count in zip(weights, counts.values(), strict=True)) / rows
    return weights if kind == "multi_label" else [weight / mean for weight in weights]


def read_class_weights(given: Any) -> Any:
    """Hydra's grammar leaves a mapping as text where a key is not ASCII, or has a space."""
    if isinstance(given, str) and given != "balanced":
        pairs = [item.rpartition(":") for item in given.removeprefix("{").removesuffix("}").split(",")]
        if not all(label.strip() and (as_number(weight) or 0) > 0 for label, _, weight in pairs):
            raise ConfigError(f"task.class_weights={given} should be balanced, or a mapping such as {{spam:3,ham:1}}.")
        given = {label.strip().strip("'\""): float(weight) for label, _, weight in pairs}
    return {name_of(label): weight for label, weight in given.items()} if isinstance(given, dict) else given
