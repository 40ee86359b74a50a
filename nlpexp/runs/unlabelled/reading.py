"""The pool: a bounded sample of `dataset.unlabelled` and of train's rows without an answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import cast

import numpy as np

from nlpexp.config.plan import Decision
from nlpexp.data.findings import Findings
from nlpexp.data.rows import Record
from nlpexp.data.sources import Source
from nlpexp.data.splitting.by_content import apart
from nlpexp.data.splitting.copies import Copies, fingerprints
from nlpexp.data.splitting.drawing import Drawn
from nlpexp.errors import ConfigError, DataError
from nlpexp.runs.reading import Split
from nlpexp.runs.teaching.lessons import MOST_ROWS, STATIC_TOKENS
from nlpexp.runs.teaching.teacher import Teacher
from nlpexp.tasks.base import Task
from nlpexp.tasks.protocols import Guessing
from nlpexp.tasks.reader import Reader

USE, LIMIT = "task.use_unlabelled", "dataset.unlabelled_limit"
MOST_TEXTS = 10_000
LEAST_TEXTS = 50  # their mean stands for what all texts have in common
MEASURED = 200  # texts, for their length and their language


def require_use(task: Task, source: Source) -> None:
    if source.unlabelled and not isinstance(task, Guessing):
        raise ConfigError(
            f"task={task.name} cannot learn from dataset.unlabelled; classifiers and taggers can. Drop it."
        )


def plan_limit(found: Drawn[Record], usable: int, tokens: float, room: tuple[int, int], given: int | None) -> Decision:
    """`usable` of the drawn texts are left, with so many `tokens` each. `room` is in texts, and in tokens."""
    size = min(usable, given or max(LEAST_TEXTS, int(room[1] / tokens)))
    most = f"at most {given:,}, as you asked" if given else f"at most {room[0]:,} texts or {room[1]:,} tokens"
    return Decision(LIMIT, size, f"of {found.read:,} unlabelled texts: {most}, and no copies of labelled rows or test")


@dataclass
class Pool:
    """Nothing is read until it is asked for."""

    reader: Reader
    source: Source
    splits: Mapping[str, Split]
    teacher: Teacher | None = None

    def __post_init__(self) -> None:
        self.task, self.findings = self.reader.task, Findings()

    @property
    def is_offered(self) -> bool:
        return isinstance(self.task, Guessing) and bool(self.source.unlabelled or self.splits["train"].unanswered)

    @property
    def _most_texts(self) -> int:
        return MOST_ROWS if self.teacher else MOST_TEXTS

    def texts(self) -> list[str]:
        """With those of train."""
        return [*self._known("train"), *map(self.task.input_text, self._usable if self.is_offered else ())]

    def _records(self) -> Iterator[Record]:
        given = self.reader.read(self.source.unlabelled_tables(self.task.fields), self.findings, strict=False)
        return (one for one in chain(self.splits["train"].unanswered, given) if self.task.input_text(one).strip())

    def _known(self, *names: str) -> list[str]:
        splits = (split for name, split in self.splits.items() if name in names)
        return [self.task.input_text(one) for split in splits for one in split.records if not one.context]

    @cached_property
    def _drawn(self) -> Drawn[Record]:
        known = fingerprints(self._known(*self.splits))
        size = self.source.unlabelled_limit or self._most_texts
        drawn = Drawn.among(self._records(), self.task.input_text, size=size, seed=0, barred=known)
        if self.source.unlabelled and not drawn.read:
            raise DataError(f"dataset.unlabelled: {self.source.unlabelled} has no texts.")
        return drawn

    @cached_property
    def _usable(self) -> Sequence[Record]:
        """Without near copies either: of dev and test, and of train, whose rows the folds hold out."""
        records, known = self._drawn.items, self._known(*self.splits)
        sets = Copies.among([*map(self.task.input_text, records), *known]).sets
        kept, near = apart(records, np.isin(sets[: len(records)], sets[len(records) :]))
        if copies := self._drawn.barred + len(near):
            message = "Texts are left out, as copies or near copies of rows of train, dev or test"
            self.findings.add("copies", str(self.source.unlabelled or "dataset.train"), message, copies)
        return list(map(cast(Guessing, self.task).without_answer, kept))

    def fill_train(self) -> Split:
        """Where no row has an answer, with what stands in for rows. Returns some texts to choose the model by."""
        train = self.splits["train"]
        try:
            if self.teacher:
                train.records = self.teacher.labelled(self._usable[:MEASURED])
            else:
                train.records = cast(Guessing, self.task).in_place_of_rows(self._usable)
        except ConfigError as error:
            cause = f": {train.unanswered[0].place.rpartition(':')[0]} has no labelled rows" if train.unanswered else ""
            raise ConfigError(f"dataset.train{cause or ' is not set'}. {error}") from error
        if not (records := self._usable[:MEASURED]):
            raise DataError("No row of train has a label, and no unlabelled text is left beside those of dev and test.")
        if not train.unanswered:
            self.task.survey(train.records, train.findings)
        return Split(records, Findings(), undrawn=records)

    def plan(self, *, is_trained: bool) -> list[Decision]:
        """After the task's own plan."""
        task = self.task
        if not self.is_offered:
            return []
        use, least = self._use(), 1 if self.teacher else LEAST_TEXTS
        if not task.decided.get(USE, use.value):
            return [use]
        if not is_trained:
            return [Decision(USE, False, "trainer.max_steps=0 keeps the untuned model")]
        if len(self._usable) < least:
            return [Decision(USE, False, f"it takes {least} unlabelled texts, not {len(self._usable)}")]
        some = self._usable[:MEASURED]
        tokens = sum(example["length"] for example in task.encode(some, Findings()))
        room = self._most_texts, STATIC_TOKENS if self.teacher else cast(Guessing, task).unlabelled_tokens
        return [use, plan_limit(self._drawn, len(self._usable), tokens / len(some), room, self.source.unlabelled_limit)]

    def _use(self) -> Decision:
        rows, is_asked = self.splits["train"].size, bool(self.source.unlabelled)
        if not self.teacher:
            return cast(Guessing, self.task).plan_unlabelled(rows, is_asked=is_asked)
        if self.task.setting("use_unlabelled") is False:
            return Decision(USE, False, "you turned it off")
        return Decision(USE, True, "the teacher answers them")

    def split(self) -> Split | None:
        """What the plan uses of it."""
        train, plan = self.splits["train"], self.task.decided
        if not plan.get(USE):
            for record in train.unanswered:
                train.findings.add("unlabelled", record.place, "Rows without a label are skipped")
            return None
        self.task.inspect(records := self._usable[: plan.get(LIMIT)], self.findings)
        split = Split(records, self.findings)
        split.labels = {}
        return split
