"""`task.classes`: the labels, each perhaps with a description. Names and descriptions can stand in for examples."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nlpexp.data.sources import find_files
from nlpexp.data.text import read_lines
from nlpexp.errors import ConfigError, DataError
from nlpexp.tasks.classification.labels import as_words
from nlpexp.tasks.classification.records import Label, Text, name_of, tidy

Given = list[Label] | dict[Label, str | None] | str | None
KEY = "task.classes"


def read_classes(given: Given) -> dict[Label, str]:
    """Each label's description, or ""."""
    if isinstance(given, str):
        given = _typed(given) if given.startswith("{") else _listed(given)
    if isinstance(given, dict):
        return {label: (description or "").strip() for label, description in given.items()}
    return dict.fromkeys(given or (), "")


def _typed(text: str) -> dict[Label, str | None]:
    """Hydra's grammar leaves a mapping as text where a key is not ASCII, or has a space."""
    found: dict[Label, str | None] = {}
    for item in text.removeprefix("{").removesuffix("}").split(","):
        label, colon, description = (part.strip().strip("'\"") for part in item.partition(":"))
        if not (label and colon):
            raise ConfigError(
                f"{KEY}: '{item}' is no label:description. For descriptions with commas, name a file that has a label, "
                "a tab and a description on each line."
            )
        found[label] = description
    return found


def _listed(pattern: str) -> dict[Label, str | None]:
    if "," in pattern and not Path(pattern).exists():
        raise ConfigError(f"{KEY}={pattern} is no file. For a list, write {KEY}=[{pattern}].")
    found: dict[Label, str | None] = {}
    for path in find_files(pattern, KEY):
        for number, line in read_lines(path, None):
            name, _, description = line.partition("\t")
            if (label := tidy(name)) in found:
                raise DataError(f"{path}:{number}: the label {label} is listed twice. Remove one.")
            if label:
                found[label] = description
    if not found:
        raise DataError(f"{KEY}: {pattern} is empty. Write a label on each line.")
    return found


def wordings(labels: Sequence[str], described: Mapping[Label, str]) -> dict[str, list[str]]:
    """What says in words what each label means: its name, unless that is a code, and its description."""
    descriptions = {name_of(label): description for label, description in described.items()}
    return {label: list(filter(None, (as_words(label), descriptions.get(label)))) for label in labels}


def as_examples(worded: Mapping[str, Sequence[str]], place: str) -> list[Text]:
    common: dict[str, Any] = {"place": place, "labelled": True, "context": True, "pair": None}
    return [Text(id=label, text=text, label=label, **common) for label, texts in worded.items() for text in texts]


def in_place_of_rows(described: Mapping[Label, str]) -> list[Text]:
    worded = wordings(list(map(name_of, described)), described)
    if len(worded) < 2:
        raise ConfigError(f"To start without labels, name two classes or more, as in {KEY}=[sport,politics].")
    codes = [label for label, texts in worded.items() if not texts]
    for label in codes if 2 * len(codes) >= len(worded) else ():
        raise ConfigError(
            f"The name {label} does not say what that class is, so it cannot start one. Describe each, as in "
            f"'{KEY}={{{label}:a complaint about delivery}}', or in a file: a label, a tab, a description."
        )
    # Among names that are words, one that looks like a code is likely a word too, as `w2` or `401k`.
    return as_examples(worded | {label: [label] for label in codes}, f"{KEY}:1")
