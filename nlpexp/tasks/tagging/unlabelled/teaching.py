"""A teacher's tags, for a student with another tokenizer and perhaps another cut."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nlpexp.data.cache import Example
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError
from nlpexp.tasks.guesses import guessed
from nlpexp.tasks.tagging.decoding import Item
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, OUTSIDE
from nlpexp.tasks.tagging.unlabelled.guessing import choices_of, columns_of


def require_word_tags(task: Any) -> None:
    if not task.teacher.output_head.tags_words:
        raise ConfigError("The teacher has task.head=spans, and a student learns word by word. Use another teacher.")
    if task.teacher.tagset.has_spans != task.tagset.has_spans:
        raise ConfigError("Of these tags and the teacher's, only one side marks spans. Check task.scheme.")


def _kinds(teacher: Any) -> list[str]:
    """What its soft answers choose among: O and the types, or else the plain tags."""
    if not teacher.tagset.has_spans:
        return teacher.labels
    return list(dict.fromkeys(label if label == OUTSIDE else label[2:] for label in teacher.labels))


def _starts(units: Sequence[str]) -> np.ndarray:
    """Counted without spaces, so that they are the same however the text was cut or joined."""
    sizes = np.array([len("".join(unit.split())) for unit in units], np.int32)
    return sizes.cumsum(dtype=np.int32) - sizes


def soft_tags(teacher: Any, view: Sentence, items: Sequence[Item]) -> Example:
    """For each unit: its chances by kind, where it starts, and whether it goes on with the span before it."""
    decoder, kinds, has_spans = teacher.output_head.tag_decoder, _kinds(teacher), teacher.tagset.has_spans
    columns = [kinds.index(label[2:] if has_spans and label != OUTSIDE else label) for label in decoder.labels]
    continues = np.zeros(len(view.tokens), bool)
    for span in BIO.spans(decoder.tags(items)[0]) if has_spans else ():
        continues[span.start + 1 : span.end] = True
    chances = decoder.distinct_chances(items) @ np.eye(len(kinds))[columns]
    return {"chances": chances.astype(np.float32).ravel(), "starts": _starts(view.tokens), "continues": continues}


def taught(task: Any, records: Sequence[Sentence], answers: Sequence[Example]) -> Iterator[Example]:
    kinds, choices, has_spans = _kinds(task.teacher), choices_of(task), task.tagset.has_spans
    column_of = columns_of(task.output_head.tag_decoder, choices) if has_spans else None

    def spread(mark: str) -> np.ndarray:
        """[kinds, choices]: where each kind's chance goes."""
        if column_of is None:
            return np.eye(len(choices))[list(map(task.labels.index, kinds))]
        return np.eye(len(choices))[[column_of[kind if kind == OUTSIDE else BIO.spell(mark, kind)] for kind in kinds]]

    opening, going_on = spread("B"), spread("I")
    for number, windows in groupby(task.encode(records, Findings()), lambda example: example["record"]):
        answer, starts = answers[number], _starts(task.cutter.view(records[number]).tokens)
        theirs = np.searchsorted(answer["starts"], starts, "right") - 1
        continues = answer["continues"][theirs] | (starts > answer["starts"][theirs])
        chances, done = answer["chances"].reshape(-1, len(kinds))[theirs], 0
        targets = np.where(continues[:, None], chances @ going_on, chances @ opening)
        for window in windows:
            own = targets[done : (done := done + len(window["starts"]))]
            yield guessed(window, own, np.ones(len(own)))
