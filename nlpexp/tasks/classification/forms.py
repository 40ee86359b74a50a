"""How a file spells its labels, where only the whole training set shows it: in lists, joined, or as codes."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from nlpexp.data.findings import Findings
from nlpexp.data.profile import FEW_ROWS, MANY_ROWS, MISSING, Profile
from nlpexp.data.rows import EmptyLists
from nlpexp.errors import DataError
from nlpexp.tasks.classification.records import Code, Label, Text, name_of

JOINTS = "#|;,"
MAY_BE_CLASSES = {"None", "null", "N/A", "n/a"}  # people write these too, and mean an answer
BITS = {"0": False, "1": True, "false": False, "true": True}

_DECIMAL = re.compile(r"\d+\.(\d+)")
_DOTTED_CODE = re.compile(r"[A-Z]\d+(\.\d+)?|\d+(\.\d+){2,}|0\d+\.\d+")  # V70.0, 1.2.3 or 01.1
_INITIALS = re.compile(r"[A-Z]{2,5}")  # beside EU and APAC, NA is a region
_VALUE = re.compile(r"[-+]?(0|[1-9]\d*)([.,]\d+)?|(?i:true|false)")


@dataclass
class LabelForm:
    separator: str | None = None
    positions: list[str] | None = None
    """The label for each place in a list of 0 and 1."""
    is_single: bool = False
    """A list holds a row's one label."""
    skips_empty: bool = False
    has_codes: bool = False
    missing: list[str] = field(default_factory=list)
    """The spellings, such as `NA`, that say that a row has no label."""

    def apply(self, record: Text) -> Text:
        label = record.label
        if self.separator and isinstance(label, str):
            label = [part.strip() for part in label.split(self.separator) if part.strip()]
        if not isinstance(label, list):
            if label in self.missing:
                record.label, record.labelled = None, False
            elif self.has_codes and isinstance(label, str):
                record.label = Code(label)
            return record
        if self.has_codes:
            label = [Code(item) if isinstance(item, str) else item for item in label]
        if self.positions and not record.is_explicit and _is_bits(label) and len(label) > 1:
            if len(label) != len(self.positions):
                raise DataError(
                    f"{record.place}: {len(label)} places of 0 and 1, where train has {len(self.positions)}."
                )
            label = [name for name, bit in zip(self.positions, label, strict=True) if BITS[name_of(bit)]]
            record.is_explicit = True
        if not label and (self.is_single or (self.skips_empty and not record.is_explicit)):
            record.label, record.labelled = None, False
        else:
            record.label = label[0] if self.is_single and len(label) == 1 else label
        return record


def _is_bits(label: Sequence[Label]) -> bool:
    return all(name_of(item) in BITS for item in label)


def _joint(train: Sequence[Text], problem: str, classes: Sequence[Label] | None) -> str | None:
    """A mark joins labels if what stands beside it also stands alone, or on its other side. `FOOD#PRICE` may be one."""
    if problem not in ("auto", "multi_label"):
        return None
    names = {record.label for record in train if isinstance(record.label, str)} - set(map(name_of, classes or ()))
    for joint in JOINTS:
        parts = {
            name: [part.strip() for part in name.split(joint)] for name in sorted(names) if joint in name.strip(joint)
        }
        places = defaultdict(set)
        for index, part in (pair for joined in parts.values() for pair in enumerate(joined)):
            places[part].add(index)
        mixed = {part for part, indices in places.items() if len(indices) > 1 or part in names}
        if not parts or (problem == "auto" and (not mixed or all(re.fullmatch(r"[-+]?\d+,\d+", n) for n in parts))):
            continue
        if problem == "multi_label":
            return joint
        example = next(record for record in train if mixed & set(parts.get(str(record.label), ())))
        key = f"task.label_separator={joint}" if joint == "#" else "task.label_separator=" + shlex.quote(joint)
        raise DataError(
            f"{example.place}: {example.label!r:.60} could be one class, or several labels. Add {key} for several, or "
            "task.problem=single_label for one."
        )
    return None


def _are_codes(counts: Counter[str], problem: str, place: str) -> bool:
    """Whether labels with a dot are codes. No program that prints numbers writes both 1.10 and 2.3."""
    fractions = {name: found[1] for name in counts if (found := _DECIMAL.fullmatch(name))}
    if not fractions or problem == "regression":
        return False
    if sum(count for name, count in counts.items() if _DOTTED_CODE.fullmatch(name)) > 0.01 * counts.total():
        return True
    if max(map(len, fractions.values())) > 2 or not any(map(int, fractions.values())):
        return False
    has_twins = len(set(map(float, fractions))) < len(fractions)
    padded = {fraction for fraction in fractions.values() if len(fraction) == 2 and fraction.endswith("0")}
    is_uneven = bool(padded) and any(len(fraction) == 1 for fraction in fractions.values())
    if (is_uneven and padded <= {"10", "20"}) or (has_twins and problem != "auto"):
        return True
    # Sections, and not marks: none is whole or below 1, and they are no halves or quarters.
    is_outline = len(fractions) == len(counts) and all(
        float(name) > 1 and int(part) for name, part in fractions.items()
    )
    is_outline = is_outline and any(float(name) % 0.25 for name in fractions) and len(counts) <= MANY_ROWS
    is_outline = is_outline and padded <= {"10", "20"}
    if problem == "auto" and (has_twins or is_outline) and counts.total() >= 3 * len(counts):
        raise DataError(
            f"{place}: labels such as {' and '.join(list(fractions)[:2])} could be codes, or scores. Add "
            "task.problem=single_label for codes, or task.problem=regression for scores."
        )
    return False


def _require_no_counts(counts: Counter[Label], place: str) -> None:
    is_rare = counts.total() >= MANY_ROWS and len(counts) > 0.5 * counts.total()
    if is_rare and Profile(list(counts)).is_counts:
        raise DataError(
            f"{place}: the labels are whole numbers that hardly repeat, such as {next(iter(counts))}. Add "
            "task.problem=regression for scores, or task.problem=single_label for classes."
        )


def _survey_spellings(
    form: LabelForm, train: Sequence[Text], findings: Findings, problem: str, classes: Sequence[Label] | None
) -> None:
    labels = (record.label for record in train if record.label is not None)
    counts = Counter(item for label in labels for item in (label if isinstance(label, list) else (label,)))
    known = Counter({label: count for label, count in counts.items() if label not in MISSING and label is not None})
    texts = Counter({label: count for label, count in known.items() if isinstance(label, str)})
    form.has_codes = bool(texts) and _are_codes(texts, problem, train[0].place)
    if len(known) > 1 and not any(isinstance(record.label, list) for record in train):
        are_values = all(map(_VALUE.fullmatch, texts))
        names = set() if are_values else MAY_BE_CLASSES | ({"NA"} if all(map(_INITIALS.fullmatch, texts)) else set())
        form.missing = sorted(MISSING - names - set(map(name_of, classes or ())))
        if problem == "auto" and are_values:
            _require_no_counts(known, train[0].place)
    for label in (label for label in counts if label in MISSING and label != "None"):
        place = next((record.place for record in train if record.label == label), None)
        if place and label in form.missing:
            message = f"{label} says that a row has no label; if it is a class, list all classes in task.classes"
            findings.add("missing_labels", place, message, counts[label])
        elif place and counts.total() >= FEW_ROWS and not classes:
            key = shlex.quote(f'task.ignore_labels=["{label}"]')
            message = f"{label} is read as a class; if it says that a row has no label, add {key}"
            findings.add("missing_labels", place, message, counts[label])
    if form.has_codes or counts.keys() & set(form.missing):
        for record in train:
            form.apply(record)


def _positions(listed: Sequence[Text], classes: Sequence[Label] | None) -> list[str] | None:
    lists = [
        record.label for record in listed if isinstance(record.label, list) and record.label and not record.is_explicit
    ]
    for record in listed:
        if isinstance(record.label, list) and any(isinstance(n, float) and 0 < n < 1 for n in record.label):
            raise DataError(f"{record.place}: {record.label!r:.60} are scores, not labels. Round them to 0 and 1.")
    if not lists or not all(map(_is_bits, lists)):
        if 2 * sum(len(label) > 2 and _is_bits(label) for label in lists) > len(lists):
            odd = next(row for row in listed if isinstance(row.label, list) and not _is_bits(row.label))
            raise DataError(f"{odd.place}: {odd.label!r:.60}, where the other rows have only 0 and 1. Mend it.")
        return None
    [(width, count), *_] = Counter(map(len, lists)).most_common()
    if width < 2 or (width == 2 and count < len(lists)):  # the labels 0 and 1 themselves
        return None
    for record in listed:
        if isinstance(record.label, list) and len(record.label) not in (0, width):
            raise DataError(f"{record.place}: {len(record.label)} places of 0 and 1, where most rows have {width}.")
    is_named = classes and len(classes) == width and not all(name_of(label).isdecimal() for label in classes)
    return list(map(name_of, classes if classes and is_named else range(width)))


def infer_form(
    train: Sequence[Text],
    findings: Findings,
    *,
    problem: str,
    classes: Sequence[Label] | None,
    finds_separator: bool,
    empty_lists: EmptyLists,
    checks_numbers: bool,
) -> LabelForm:
    """Applies it to `train` too."""
    form = LabelForm(
        _joint(train, problem, classes) if finds_separator else None, skips_empty=empty_lists == "unlabelled"
    )
    if form.separator:
        findings.add("label_form", train[0].place, f"Labels are read as joined by {form.separator}")
    if checks_numbers:
        _survey_spellings(form, train, findings, problem, classes)
    listed = [
        record for record in (map(form.apply, train) if form.separator else train) if isinstance(record.label, list)
    ]
    if not listed:
        form.is_single = problem != "multi_label" and empty_lists != "negative"
        return form
    if positions := _positions(listed, classes):
        form.positions = positions
        message = f"Lists of 0 and 1 are read by position, as {', '.join(positions):.60}; task.classes can name them"
        findings.add("label_form", listed[0].place, message, len(listed))
    listed = [record for record in map(form.apply, listed) if record.labelled]
    lists = [record.label if isinstance(record.label, list) else [record.label] for record in train if record.labelled]
    empty = [record for record in listed if not record.label]
    is_one_each = all(len(some) <= 1 for some in lists) and len({name_of(some[0]) for some in lists if some}) > 1
    is_open = empty_lists != "negative" and not any(record.is_explicit for record in empty)
    if problem == "single_label" or (problem == "auto" and is_one_each and is_open):
        form.is_single = True
        message = (
            "No row has several labels, so each has one class; if it can have any number, add task.problem=multi_label"
        )
        if problem == "auto" and listed:
            findings.add("label_form", listed[0].place, message, len(listed))
        for record in listed:
            form.apply(record)
    elif empty_lists == "auto" and (unsure := [record for record in empty if not record.is_explicit]):
        message = "An empty list says that no label applies; if it is not labelled yet, add task.empty_lists=unlabelled"
        findings.add("empty_lists", unsure[0].place, message, len(unsure))
    return form
