"""Which column holds which field: the user's choice, else a usual name, else what the cells look like."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from statistics import fmean

from nlpexp.data import language
from nlpexp.data.formats.detection import known_formats
from nlpexp.data.rows import Choice, Column, Field, Row, Table, plain_name
from nlpexp.errors import ConfigError, DataError, suggest

_NUMBER = re.compile(r"[-+]?\d+([.,]\d+)?([eE][-+]?\d+)?")
FLAGS = dict.fromkeys(("0", "0.0", "false", "no"), False) | dict.fromkeys(("1", "1.0", "true", "yes", "x"), True)
_AUDIO = re.compile(r".*\.(wav|flac|mp3|ogg|opus)", re.IGNORECASE)


@dataclass
class _Look:
    """A column's filled cells."""

    cells: list[str]

    def _mostly(self, pattern: re.Pattern[str]) -> bool:
        return sum(bool(pattern.fullmatch(cell)) for cell in self.cells) > 0.8 * len(self.cells)

    @property
    def variety(self) -> float:
        return len(set(self.cells)) / len(self.cells)

    @property
    def audio(self) -> bool:
        return self._mostly(_AUDIO)

    @property
    def wordy(self) -> bool:
        return not self.audio and not self._mostly(_NUMBER)

    @property
    def prose(self) -> bool:
        words = fmean(len(cell.split()) + language.count(language.HAN, cell) / 2 for cell in self.cells)
        return self.wordy and (words >= 8 or (words >= 2.5 and self.variety > 0.5))

    @property
    def flags(self) -> bool:
        return {cell.casefold() for cell in self.cells} <= FLAGS.keys()

    @property
    def identifier(self) -> bool:
        distinct = self.variety == 1 and len(self.cells) > 2
        return distinct and all(
            re.search(r"\d", cell) and not re.fullmatch(r"[-+]?\d*[.,]\d+", cell) for cell in self.cells
        )


def _looks(table: Table, taken: Mapping[str, str]) -> dict[str, _Look]:
    rows, looks = table.sample(), {}
    for column in (column for column in table.columns if column not in taken.values()):
        values = (row.values.get(column) for row in rows)
        texts = (" ".join(map(str, value)) if isinstance(value, list) else value for value in values)
        if cells := [str(text).strip() for text in texts if isinstance(text, str | int | float) and str(text).strip()]:
            looks[column] = _Look(cells)
    return looks


def choose_columns(
    table: Table,
    fields: Sequence[Field],
    chosen: Mapping[str, Choice],
    *,
    strict: bool,
    before: Mapping[str, str] | None = None,
    unguessed: str | None = None,
) -> dict[str, str]:
    """Map fields to columns. `before` is the choice for another file with the same columns.

    The `unguessed` column is taken by name, but never for the look of its cells.

    With `strict`, a chosen column must exist. Without it, the choice is only tried first: a saved run remembers
    its columns, yet must read files that use the field names, or that have no answers.
    """
    found: dict[str, str] = {}
    inputs = [chosen.get(wanted.name) for wanted in fields if not wanted.target]
    if not strict and any(isinstance(choice, int) and find_column(table, choice) is None for choice in inputs):
        chosen = {name: choice for name, choice in chosen.items() if not isinstance(choice, int)}  # another layout's
    for wanted in fields:
        choice = chosen.get(wanted.name)
        if isinstance(choice, list):
            found |= _gathered(table, wanted, choice, strict=strict)
            continue
        column = None if choice is None else find_column(table, choice)
        if not strict and isinstance(choice, int) and not table.headerless:
            # The index was for another file. This one names its columns, and may lack the answers.
            column = wanted.name if wanted.name in table.columns else column
        if choice is not None and column is None and strict:
            raise DataError(
                f"{table.source} has no column {choice!r} (dataset.columns.{wanted.name}; indices start at 0). "
                + suggest(str(choice), table.columns)
            )
        if column is not None and (strict or column not in found.values()):
            found[wanted.name] = column
    found |= _usual_pair(table, fields, found)
    for wanted in (wanted for wanted in fields if wanted.name not in found):
        if (rivals := table.rivals.get(wanted.name)) and not before:
            _only(table, wanted, rivals)
        column = (before or table.defaults).get(wanted.name) or _usual(table, wanted, found)
        if column is not None and column not in found.values():
            found[wanted.name] = column
    for wanted in sorted(fields, key=lambda wanted: wanted.content != "audio"):
        needed = wanted.required or (wanted.target and strict)
        if wanted.name not in found and wanted.content and (needed or table.headerless) and not before:
            taken = found | ({"": unguessed} if unguessed else {})
            found |= _by_content(table, wanted, fields, taken, needed=needed)
        if wanted.name not in found and needed:
            raise DataError(
                f"{table.source}: no column holds the {wanted.name}; its columns are {_some(table.columns)}. "
                f"Name it with dataset.columns.{wanted.name}=<name or index>, or check task. Or else the format is "
                f"not known: those for this task are {known_formats(fields)}."
                if len(table.columns) > 1 or not found
                else f"{table.source} has one column, and none for the {wanted.name}. Add one, or check task. Or else "
                f"the format is not known: those for this task are {known_formats(fields)}."
            )
    targets, required = [field for field in fields if field.target], [field for field in fields if field.required]
    for answer, given in product(targets, required):
        if answer is not given and answer.name in found and found[answer.name] == found.get(given.name):
            raise DataError(f"dataset.columns.{answer.name} and .{given.name} are one column. Choose two.")
    return found


def _gathered(table: Table, wanted: Field, choice: Sequence[Column], *, strict: bool) -> dict[str, str]:
    """Adds a column whose cells map the chosen columns' names to their cells."""
    if wanted.answer != "labels" or not choice:
        raise ConfigError(f"dataset.columns.{wanted.name} takes one column. Only labels can have one each.")
    columns = [column for name in choice if (column := find_column(table, name))]
    for missing in (name for name in choice if find_column(table, name) is None and (strict or columns)):
        raise DataError(
            f"{table.source} has no column {missing!r} (dataset.columns.{wanted.name}). "
            + suggest(str(missing), table.columns)
        )
    if not columns:
        return {}

    def gather(row: Row) -> Row:
        row.values[name] = {column: row.values.get(column) for column in columns}
        return row

    name, table.rows = f"[{','.join(columns)}]", map(gather, table.rows)
    return {wanted.name: name}


def _usual_pair(table: Table, fields: Sequence[Field], found: Mapping[str, str]) -> dict[str, str]:
    for first, second in pairwise(fields):
        if {first.name, second.name} & {*found, *table.columns}:
            continue
        for names in second.pairs:
            one, two = (find_column(table, name) for name in names)
            if one and two and not {one, two} & set(found.values()):
                return {first.name: one, second.name: two}
    return {}


def unread_flags(table: Table, found: Mapping[str, str], answer: str) -> list[str]:
    """The columns of 0 and 1, if the answer is one of three or more."""
    flags = [column for column, look in _looks(table, {}).items() if look.flags]
    return flags if len(flags) > 2 and found.get(answer) in flags else []


def unread_texts(table: Table, found: Mapping[str, str]) -> list[str]:
    return [column for column, look in _looks(table, found).items() if look.prose and column not in ("tokens", "tags")]


def several_columns(name: str, columns: Sequence[str]) -> str:
    """The override, for a shell."""
    return shlex.quote(f"dataset.columns.{name}=[{','.join(columns)}]")


def _some(columns: Sequence[str]) -> str:
    return ", ".join(f"{name:.40}" for name in columns[:30]) + (", ..." if len(columns) > 30 else "")


def find_column(table: Table, choice: Column) -> str | None:
    if str(choice) in table.columns:
        return str(choice)
    if isinstance(choice, int):
        return table.columns[choice] if -len(table.columns) <= choice < len(table.columns) else None
    return next((column for column in table.columns if plain_name(column) == plain_name(choice) != ""), None)


def _only(table: Table, wanted: Field, candidates: Sequence[str]) -> str | None:
    if len(candidates) > 1:
        example = next(iter(re.findall(r" \((\d+)\)$", candidates[0])), candidates[0])
        raise DataError(
            f"{table.source}: the {wanted.name} could be in any of the columns {_some(candidates)}. "
            f"Choose one, as in dataset.columns.{wanted.name}={example!r}.".replace("'", "'" if " " in example else "")
        )
    return candidates[0] if candidates else None


def _usual(table: Table, wanted: Field, found: Mapping[str, str]) -> str | None:
    free = {column: re.sub(r" \(\d+\)$", "", column) for column in table.columns if column not in found.values()}

    def named(*names: str) -> list[str]:
        return [column for column, name in free.items() if plain_name(name) in map(plain_name, names)]

    ending = [column for column, name in free.items() if name.lower().endswith(wanted.suffixes)]
    tiers = ([wanted.name] if wanted.name in free else [], named(wanted.name), named(*wanted.aliases), ending)
    return _only(table, wanted, next(filter(None, (*tiers, *map(named, wanted.fallbacks))), []))


def _by_content(
    table: Table, wanted: Field, fields: Sequence[Field], found: Mapping[str, str], *, needed: bool
) -> dict[str, str]:
    looks = _looks(table, found)
    prose = [column for column, look in looks.items() if look.prose]
    if wanted.content == "audio":
        candidates = [column for column, look in looks.items() if look.audio]
    elif wanted.content == "label":
        short = [column for column in looks if column not in prose]
        candidates = [column for column in short if not looks[column].identifier]
        if needed and len(flags := [column for column in candidates if looks[column].flags]) > 1:
            raise DataError(
                f"{table.source}: the {wanted.name} could be in any of the columns {_some(candidates)}. If those of 0 "
                f"and 1 are a label each, add {several_columns(wanted.name, flags)}. Or name one column there."
            )
    elif wanted.content == "second_text":
        candidates = prose
    else:
        wordy = [column for column, look in looks.items() if look.wordy and not look.identifier]
        wordy = wordy or [column for column, look in looks.items() if look.wordy]
        most = max((looks[column].variety for column in wordy), default=0)
        candidates = prose or [column for column in wordy if looks[column].variety == most]
        if table.headerless and len(prose) == 2 and any(field.content == "second_text" for field in fields):
            candidates = prose[:1]
    if len(candidates) > 1 and not needed and wanted.target:
        return {}
    column = _only(table, wanted, candidates)
    return {} if column is None else {wanted.name: column}
