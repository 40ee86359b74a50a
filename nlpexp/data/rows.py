"""The shapes that data takes: rows as a file has them, and the records that a task makes of them."""

import ast
import re
import warnings
from collections.abc import Collection, Iterable, Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Literal

from nlpexp.data.findings import Findings
from nlpexp.errors import DataError

Column = str | int
Choice = Column | list[Column] | None
"""The user's, for a field. Several columns are joined into a text, or each say whether one label applies."""
Answer = Literal["labels", "spans", "text"]
EmptyLists = Literal["auto", "negative", "unlabelled"]
"""Whether an empty list says that nothing applies, or that nobody has answered."""
Header = bool | Literal["auto"] | None
"""Whether a first row without a usual name is a header. Where that is unclear, `auto` asks and None says yes."""

SAMPLE_ROWS = 1000
SUGGESTED, AS_UNSURE, AS_RANDOM = "suggested_as", "unsure", "random"
"""The column in which `nlpexp suggest` says why it chose a row, and its values."""


@dataclass(slots=True)
class Row:
    """One input. A reader keys `values` by column; `select` re-keys them by the task's fields."""

    values: dict[str, Any]
    source: str
    line: int
    item_lines: Sequence[int] = ()
    """The line of each list item, where a row spans lines as a sentence in a column file does."""
    problem: str | None = None
    """A reader passes a bad row on instead of raising, so that it can be skipped."""
    may_name_files: bool = True
    """False for what a stranger sent."""
    within_line: int = 0
    """Its number in a JSON document, where it shares its line."""
    document: int = 0
    """From 1, in a format that marks where each document starts."""

    @classmethod
    def bad(cls, source: str, line: int, problem: str) -> "Row":
        return cls({}, source, line, (), problem)

    def require_sound(self) -> None:
        if self.problem:
            raise DataError(f"{self.place()}: {self.problem}")

    def place(self, item: int = 0) -> str:
        place = f"{self.source}:{self.item_lines[item] if item < len(self.item_lines) else self.line}"
        return f"{place} (row {self.within_line})" if self.within_line else place

    def with_values(self, values: dict[str, Any]) -> "Row":
        place = (self.source, self.line, self.item_lines)
        return Row(values, *place, None, self.may_name_files, self.within_line, self.document)

    def select(self, columns: Mapping[str, str]) -> "Row":
        self.require_sound()
        return self.with_values({name: self.values.get(column) for name, column in columns.items()})


@dataclass(slots=True, kw_only=True)
class Record:
    """What every task's record has. `labelled` is false where there is no reference to score against."""

    id: str | int
    place: str = field(repr=False)  # the repr is hashed as the content, and files may move
    labelled: bool
    is_picked: bool = field(default=False, repr=False, compare=False)
    """It was chosen for being hard, so a score on it would be biased, and it is never held out."""
    context: bool = False
    """It is there for others to be compared with, and gets no prediction of its own."""
    group: str | None = field(default=None, repr=False, compare=False)
    """Its cell of `dataset.group_by`."""
    cells: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)
    """The user's other columns of few values, with its own, for the report's slices."""


@dataclass(frozen=True)
class Field:
    """Something a task reads from each row, with the column names it usually goes by."""

    name: str
    aliases: tuple[str, ...] = ()
    suffixes: tuple[str, ...] = ()
    fallbacks: tuple[str, ...] = ()
    """Names that count, in this order, only where no other does."""
    telling: tuple[str, ...] = ()
    """A column that fits, and has one of these words in its name, is a rival of one that only has an alias."""
    required: bool = False
    content: Literal["text", "second_text", "label", "audio", "words", "tags", "layers"] | None = None
    """What its column holds. A column is checked against it, and found by it where no name helps."""
    unless: str = ""
    """Another field, of which a row needs one or the other."""
    spared_by: tuple[str, ...] = ()
    """Beside one of these fields it is taken by name only, and not missed."""
    may_lack: bool = False
    """It is looked for, and the task judges a table that lacks it."""
    target: bool = False
    """A reference answer: training needs it and prediction does not."""
    answer: Answer | None = None
    """Which of an annotation tool's answers it takes."""
    pairs: tuple[tuple[str, str], ...] = ()
    """For a second text: names that are the first text and this one, where a table has both."""
    formats: tuple[Any, ...] = ()
    """Each `FileFormat` that is made for it. Those are tried before the common ones."""


ID = Field("id", fallbacks=("idx", "sent_id"))


@dataclass(frozen=True)
class Reading:
    """What a reader is told."""

    encoding: str | None = None
    names: Collection[str] = ()
    """The column names that mark a header, as `plain_name` spells them."""
    other_headers: bool = True
    """Whether a first row with none of those names may be a header too."""
    header: Header = None
    fields: Sequence[Field] = ()
    by_layout: bool = False
    """`dataset.read_by=layout`."""


@dataclass
class Table:
    """A file's rows, with the names of its columns in order."""

    source: str
    columns: list[str]
    rows: Iterable[Row]
    defaults: dict[str, str] = field(default_factory=dict)
    """Columns that the format itself assigns to fields."""
    headerless: bool = False
    findings: Findings = field(default_factory=Findings)
    """What the user should hear of how it was read. It is whole once the rows have been read."""
    blank_lines: MutableSequence[int] | None = None
    """For raw text: those that have been passed over so far."""
    rivals: dict[str, list[str]] = field(default_factory=dict)
    """For a field, columns that the format has for it and between which only the user can choose."""
    format: str = ""
    is_short: bool = False
    """Its `sample` has all its rows."""

    def remark(self, message: str) -> None:
        self.findings.add("layout", self.source, message)

    def offer(self, fields: Sequence[Field], answer: Answer, columns: Sequence[str]) -> None:
        """Name the columns that hold this kind of answer."""
        for wanted in (wanted for wanted in fields if wanted.answer == answer and columns):
            if len(columns) == 1:
                self.defaults[wanted.name] = columns[0]
            else:
                self.rivals[wanted.name] = list(columns)

    def sample(self) -> list[Row]:
        """The first sound rows, which `rows` still gives."""
        rest = iter(self.rows)
        first = list(islice(rest, SAMPLE_ROWS))
        self.rows, self.is_short = chain(first, rest), len(first) < SAMPLE_ROWS
        return [row for row in first if not row.problem]


def plain_name(name: str) -> str:
    """`Sentence 1`, `sentence_1` and `SENTENCE1` are one name."""
    return re.sub(r"[\W_]", "", name).casefold()


def listed(value: Any) -> Any:
    """A table's cell that spells a list, as pandas and JSON write one, becomes that list."""
    if isinstance(value, str) and "[" in value and re.fullmatch(r"\s*\[(['\"\d\[{-].*)?\]\s*", value, re.DOTALL):
        # NumPy leaves out the commas, and Python would then join the strings.
        item = r"""('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\d+)(\s+(?=['"\d]))?"""
        text = re.sub(item, lambda found: f"{found[1]}," if found[2] else found[1], value)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text.strip())
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            pass
    return value
