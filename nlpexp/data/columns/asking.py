"""The messages for a column that is unclear, unfit or missing. Each choice that they offer has been tried."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nlpexp.data.columns.addresses import override
from nlpexp.data.formats.detection import known_formats
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Choice, Field, Table
from nlpexp.errors import DataError

OFFERED = 8

Reads = Callable[[str, Choice], bool]
"""Whether the table can be read with this choice for a field."""


class Unclear(DataError):
    """The user has to choose, and the message offers what works."""


@dataclass
class Question:
    table: Table
    wanted: Field
    profiles: Mapping[str, Profile]
    reads: Reads
    takes_overrides: bool

    def working(self, options: Sequence[str]) -> list[str]:
        return [name for name in options[:OFFERED] if self.reads(self.wanted.name, name)]

    def which(self, options: Sequence[str], working: Sequence[str]) -> DataError:
        name = self.wanted.name
        problem = f"the {name} could be in any of the columns {_some(options)}."
        flags = [column for column in options if self.wanted.answer == "labels" and self.profiles[column].is_flags]
        if len(flags) > 1 and self.takes_overrides and self.reads(name, list(flags)):
            problem += f" If those of 0 and 1 are a label each, add {override(self.table, name, flags)}."
        return self._offer(problem, working)

    def cannot_be(self, column: str, own: Profile, fitting: Sequence[str]) -> DataError:
        problem = f"the column {column} cannot be the {self.wanted.name}. It holds {own.describe()}."
        return self._offer(problem, self.working(fitting))

    def none_holds(self, fields: Sequence[Field], *, has_others: bool) -> DataError:
        source, columns, name = self.table.source, self.table.columns, self.wanted.name
        unknown = f"Or else the format is not known: those for this task are {known_formats(fields)}."
        if len(columns) == 1 and has_others:
            return DataError(f"{source} has one column, and none for the {name}. Add one, or check task. {unknown}")
        advice = f"Name it with dataset.columns.{name}=<name or index>. {self._other_task()}"
        return DataError(
            f"{source}: no column holds the {name}; its columns are {_some(columns)}. "
            f"{advice if self.takes_overrides else f'Call it {name}.'} {unknown}"
        )

    def _offer(self, problem: str, working: Sequence[str]) -> DataError:
        problem, name = f"{self.table.source}: {problem}", self.wanted.name
        if not working:
            return DataError(f"{problem} No choice of a column reads this file. {self._other_task()}")
        if not self.takes_overrides:
            return Unclear(f"{problem} Rename the right one to {name}.")
        hints = (f"{override(self.table, name, column)} for {self.profiles[column].describe()}" for column in working)
        return Unclear(f"{problem} Choose {'; or '.join(hints)}.")

    def _other_task(self) -> str:
        has_texts = any(own.is_sentences or own.has_long_items for own in self.profiles.values())
        repeating = (own for own in self.profiles.values() if len(own.items) < 0.8 * len(own.flat))
        has_labels = not all(own.is_sentences for own in repeating)
        is_by_word = self.wanted.content in ("words", "tags")
        fits = is_by_word and has_texts and has_labels and len(self.table.columns) > 1
        return "For one label a text, add task=classification." if fits else "Check task."


def _some(columns: Sequence[str]) -> str:
    return ", ".join(f"{name:.40}" for name in columns[:30]) + (", ..." if len(columns) > 30 else "")
