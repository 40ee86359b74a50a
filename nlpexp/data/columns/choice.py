"""A field's column is the user's, or the format's, or the one with a usual name, or the one that looks the part.

Training reviews these by what they hold. Prediction does not: it takes what the run remembers.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise, product
from typing import Any

from nlpexp.data.columns import addresses
from nlpexp.data.columns.addresses import Derive, are_flags, bare_name, cell_at, find_column
from nlpexp.data.columns.asking import OFFERED, Question, Reads
from nlpexp.data.columns.roles import ORDER, inner_layers, role_of
from nlpexp.data.profile import Profile
from nlpexp.data.rows import Choice, Column, Field, Table, plain_name
from nlpexp.errors import ConfigError, DataError, suggest

GIVEN, BY_NAME, BY_FORMAT, AS_BEFORE = "given", "by its name", "as the format has it", "as in the first file"


def choose_columns(
    table: Table, fields: Sequence[Field], chosen: Mapping[str, Choice], *, strict: bool
) -> dict[str, str]:
    """The column of each field, for a table that stands alone."""
    return Chooser(table, fields, chosen, strict=strict).choose()


@dataclass
class Chooser:
    table: Table
    fields: Sequence[Field]
    chosen: Mapping[str, Choice]
    strict: bool
    """A chosen column must exist. Without it, the choice is only tried first: a saved run remembers its columns, yet
    must read files that use the field names, or that have no answers."""
    earlier: Mapping[str, str] | None = None
    """What was found in a table before it, which had the same columns if `is_alike`."""
    is_alike: bool = False
    is_all: bool = True
    """No other table has rows of its split."""
    unguessed: str | None = None
    """This column is taken by name, but never for the look of its cells."""
    reads: Reads = lambda _field, _choice: True
    takes_overrides: bool = True
    by_layout: bool = False
    """A name or a place is not reviewed, and of several columns of tags the last is taken."""

    found: dict[str, str] = field(default_factory=dict, init=False)
    reasons: dict[str, str] = field(default_factory=dict, init=False)
    parts: dict[str, list[str]] = field(default_factory=dict, init=False)
    """For a field that has several columns."""
    _derived: dict[str, Derive] = field(default_factory=dict, init=False)

    def choose(self) -> dict[str, str]:
        """The table's rows get a cell for each path, and for each field that has several columns."""
        self._take_given()
        self._take_earlier()
        self._take_usual_pair()
        for wanted in self._open_fields():
            self._take_named(wanted)
        for wanted in self.fields if self._reviews else ():
            if wanted.name in self.found and wanted.name not in self.parts and self.reasons[wanted.name] != BY_FORMAT:
                self._review(wanted)
        for wanted in sorted(self._open_fields(), key=lambda wanted: [*ORDER, "layers", None].index(wanted.content)):
            self._take_by_content(wanted)
        self._require_apart()
        paths = [column for column in self.found.values() if column not in (*self.table.columns, *self._derived)]
        addresses.add_columns(self.table, self._derived | {path: partial(cell_at, path=path) for path in paths})
        return {wanted.name: self.found[wanted.name] for wanted in self.fields if wanted.name in self.found}

    @cached_property
    def profiles(self) -> dict[str, Profile]:
        return addresses.profiles_of(self.table, is_all=self.is_all and self.earlier is None)

    def profile(self, column: str) -> Profile:
        if column in self.profiles:
            return self.profiles[column]
        return Profile([cell_at(row.values, column) for row in self.table.sample()])

    def free(self) -> dict[str, Profile]:
        """The columns and paths that no field reads."""
        taken = {*self.found.values(), *(part for parts in self.parts.values() for part in parts), self.unguessed}
        inside = tuple(
            f"{column}." for column in taken if column in self.profiles and self.profile(column).kind == "object"
        )
        return {name: own for name, own in self.profiles.items() if name not in taken and not name.startswith(inside)}

    @property
    def _reviews(self) -> bool:
        return self.strict and self.earlier is None and not self.by_layout

    @property
    def _is_unnamed(self) -> bool:
        return self.table.headerless or all(bare_name(column).isdecimal() for column in self.table.columns)

    def _open_fields(self) -> list[Field]:
        return [wanted for wanted in self.fields if wanted.name not in self.found]

    def _take(self, name: str, column: str, reason: str) -> None:
        self.found[name], self.reasons[name] = column, reason

    def _taken(self) -> list[Profile]:
        return [self.profile(column) for name, column in self.found.items() if name not in self.parts]

    # What the user, or an earlier file, has chosen

    def _take_given(self) -> None:
        table, chosen = self.table, self.chosen
        inputs = [chosen.get(wanted.name) for wanted in self.fields if not wanted.target]
        if not self.strict and any(isinstance(one, int) and find_column(table, one) is None for one in inputs):
            chosen = {name: one for name, one in chosen.items() if not isinstance(one, int)}  # another layout's
        for wanted in (wanted for wanted in self.fields if chosen.get(wanted.name) is not None):
            choice: Any = chosen[wanted.name]
            if isinstance(choice, list):
                self._take_several(wanted, choice, GIVEN)
                continue
            column = find_column(table, choice)
            if not self.strict and isinstance(choice, int) and not table.headerless and wanted.name in table.columns:
                column = wanted.name  # the index was for another file
            if column is None and self.strict:
                raise self._no_such_column(wanted, choice)
            if column is not None and (self.strict or column not in self.found.values()):
                self._take(wanted.name, column, GIVEN)

    def _take_several(self, wanted: Field, choice: Sequence[Column], reason: str) -> None:
        if not choice or (wanted.content not in ("text", "second_text", "layers") and wanted.answer != "labels"):
            raise ConfigError(
                f"dataset.columns.{wanted.name} takes one column. Only texts and labels can have several."
            )
        columns = [column for name in choice if (column := find_column(self.table, name))]
        if missing := [name for name in choice if find_column(self.table, name) is None]:
            if self.strict or (columns and wanted.name not in self.table.columns):
                raise self._no_such_column(wanted, missing[0])
            return
        name = wanted.name if wanted.content == "layers" else f"[{','.join(columns)}]"
        if wanted.content == "layers":
            self._derived[name] = lambda values: [cell_at(values, column) for column in columns]
        elif wanted.answer == "labels":
            self._derived[name] = lambda values: {column: cell_at(values, column) for column in columns}
        else:
            self._derived[name] = addresses.joined(columns)
        self.parts[wanted.name] = columns
        self._take(wanted.name, name, reason)

    def _no_such_column(self, wanted: Field, choice: Column) -> DataError:
        return DataError(
            f"{self.table.source} has no column {choice!r} (dataset.columns.{wanted.name}; indices start at 0). "
            + suggest(str(choice), self.profiles)
        )

    def _take_earlier(self) -> None:
        """A position holds only where the columns are as many, and look as they did."""
        table, earlier = self.table, {} if self.table.defaults or self.table.rivals else self.earlier or {}
        columns = {
            wanted: column
            for wanted in self._open_fields()
            if (column := earlier.get(wanted.name)) is not None and column not in self.found.values()
            if (self.is_alike or not column.isdecimal()) and find_column(table, column) == column
        }
        if self._is_unnamed and any(self._is_misplaced(wanted, column) for wanted, column in columns.items()):
            self.is_alike = False
            return
        for wanted, column in columns.items():
            self._take(wanted.name, column, AS_BEFORE)

    def _is_misplaced(self, wanted: Field, column: str) -> bool:
        role, own = role_of(wanted), self.profile(column)
        others = {name: other for name, other in self.profiles.items() if name != column}
        if wanted.target:
            return wanted.content == "tags" and bool(role.rivals(own, others))
        return role.is_unlikely(own) and bool(role.fitting(others, ()))

    # By name

    def _take_usual_pair(self) -> None:
        for first, second in pairwise(self.fields):
            for names in () if {first.name, second.name} & {*self.found, *self.table.columns} else second.pairs:
                one, two = (find_column(self.table, name) for name in names)
                if one and two and not {one, two} & set(self.found.values()):
                    self._take(first.name, one, BY_NAME)
                    self._take(second.name, two, BY_NAME)
                    return

    def _take_named(self, wanted: Field, passed_over: Collection[str] = ()) -> None:
        default, rivals = self.table.defaults.get(wanted.name), self.table.rivals.get(wanted.name)
        if rivals and (default is None or (self.strict and not self.by_layout)):
            self._settle(wanted, rivals, BY_FORMAT)
        elif default is not None:
            if default not in self.found.values():
                self._take(wanted.name, default, BY_FORMAT)
        elif named := self._named(wanted, [name for name in self.table.columns if name not in passed_over]):
            self._settle(wanted, named, BY_NAME)

    def _named(self, wanted: Field, columns: Sequence[str], *, by_last_key: bool = False) -> list[str]:
        names = {column: column.rpartition(".")[2] if by_last_key else bare_name(column) for column in columns}
        names = {column: name for column, name in names.items() if column not in self.found.values()}

        def among(*usual: str) -> list[str]:
            return [column for column, name in names.items() if plain_name(name) in map(plain_name, usual)]

        ending = [column for column, name in names.items() if name.lower().endswith(wanted.suffixes)]
        tiers = ([wanted.name] if wanted.name in names else [], among(wanted.name), among(*wanted.aliases), ending)
        return next(filter(None, (*tiers, *map(among, wanted.fallbacks))), [])

    def _review(self, wanted: Field) -> None:
        """A column must be able to be what it is taken for. One with a name of lesser weight yields if it is not."""
        role, column, is_given = role_of(wanted), self.found[wanted.name], self.reasons[wanted.name] == GIVEN
        if not wanted.content or not (is_given or self._is_needed(wanted)):
            return
        own, is_exact = self.profile(column), plain_name(column) == plain_name(wanted.name)
        if own.kind == "object" and wanted.content == "label" and not is_given and self._reach_into(wanted, column):
            return
        fitting = role.fitting(self.free(), self._taken())
        is_meant = is_given and (is_exact or own.kind in ("constant", "empty") or self._is_usual(wanted, column))
        if role.is_impossible(own) or (fitting and role.is_unlikely(own) and not is_meant):
            if is_given or is_exact or not fitting:
                raise self._question(wanted).cannot_be(column, own, fitting)
            del self.found[wanted.name]
            self.table.remark(f"The column {column} is not read as the {wanted.name}: it holds {own.describe()}")
            if named := [name for name in self._named(wanted, list(self.free())) if name in fitting]:
                self._settle(wanted, named, BY_NAME)
        elif not (is_given or is_exact):
            telling = [
                name for name in fitting if self._is_telling(wanted, name) and not own.goes_with(self.profile(name))
            ]
            if rivals := role.rivals(own, self.free()) or ([] if self._is_telling(wanted, column) else telling):
                del self.found[wanted.name]
                self._settle(wanted, [*rivals, column], None)

    def _is_telling(self, wanted: Field, column: str) -> bool:
        return any(word in plain_name(column) for word in wanted.telling)

    def _is_usual(self, wanted: Field, column: str) -> bool:
        return plain_name(column) in map(plain_name, (*wanted.aliases, *wanted.fallbacks))

    def _reach_into(self, wanted: Field, column: str) -> bool:
        if are_flags(self.profile(column), [wanted.name]):
            return False
        inside = {name: own for name, own in self.profiles.items() if name.startswith(f"{column}.")}
        fitting = role_of(wanted).fitting(inside, ())
        exact = [name for name in inside if plain_name(name.rpartition(".")[2]) == wanted.name]
        if exact or fitting:
            del self.found[wanted.name]
            self._settle(wanted, exact or fitting, None)
        return bool(exact or fitting)

    # By content

    def _is_needed(self, wanted: Field) -> bool:
        if self.found.keys() & set(wanted.spared_by):
            return False
        is_alone = bool(wanted.unless) and wanted.unless not in self.found
        return wanted.required or is_alone or (wanted.target and self.strict)

    def _take_by_content(self, wanted: Field) -> None:
        role, is_needed = role_of(wanted), self._is_needed(wanted)
        is_expected = self._is_unnamed and not self.is_alike and (wanted.target or wanted.content == "second_text")
        if wanted.content == "layers":
            self._take_layers(wanted)
        elif wanted.content and (is_needed or is_expected):
            free, taken = self.free(), self._taken()
            paths = [name for name in free if name not in self.table.columns and not role.is_unlikely(free[name])]
            options = self._named(wanted, paths, by_last_key=True) or role.fitting(free, taken)
            options = options or role.last_resort(free, taken)
            has_second = any(other.content == "second_text" for other in self._open_fields())
            if wanted.content == "text" and has_second and self._is_unnamed and len(role.fitting(free, taken)) == 2:
                options = options[:1]
            if wanted.content == "tags" and (self.by_layout or not is_needed):
                options = options[-1:]  # what a run has that was never asked
            elif len(options) > 1 and wanted.target and not is_needed:
                options = []
            if options:
                self._settle(wanted, options, None)
            if options and self._reviews and role.is_impossible(own := self.profile(self.found[wanted.name])):
                raise self._question(wanted).cannot_be(self.found[wanted.name], own, [])
        if wanted.name not in self.found and is_needed and not (wanted.unless or wanted.may_lack):
            raise self._question(wanted).none_holds(self.fields, has_others=bool(self.found))

    def _take_layers(self, wanted: Field) -> None:
        columns = self.table.columns
        for tags in (self.found.get(other.name) for other in self.fields if other.content == "tags"):
            if tags in columns[:-1] and tags is not None:
                following = {name: own for name, own in self.free().items() if name in columns[columns.index(tags) :]}
                if layers := inner_layers(self.profile(tags), following):
                    self._take_several(wanted, layers, "their spans lie within those of the tags")

    # Asking

    def _settle(self, wanted: Field, options: Sequence[str], reason: str | None) -> None:
        """Takes the only one that works, or asks. Without a `reason`, that is what it holds."""
        if len(options) > 1:
            role = role_of(wanted)
            own = {name: self.profile(name) for name in options}
            options = [n for n in options if not (role.is_impossible(own[n]) or role.is_unlikely(own[n]))] or options
        if len(options) > 1:
            working = (question := self._question(wanted, options)).working(options)
            if len(working) != 1 or len(options) > OFFERED:
                raise question.which(options, working)
            options = working
        self._take(wanted.name, options[0], reason or f"it holds {self.profile(options[0]).describe()}")

    def _question(self, wanted: Field, options: Sequence[str] = ()) -> Question:
        profiles = self.profiles | {name: self.profile(name) for name in options}
        return Question(self.table, wanted, profiles, self.reads, self.takes_overrides)

    def _require_apart(self) -> None:
        read = {name: set(self.parts.get(name, [column])) for name, column in self.found.items()}
        answers = [wanted.name for wanted in self.fields if wanted.target and wanted.name in read]
        inputs = [wanted for wanted in self.fields if wanted.content and not wanted.target and wanted.name in read]
        for answer, given in product(answers, inputs):
            if read[answer] & read[given.name]:
                raise DataError(f"dataset.columns.{answer} and .{given.name} are one column. Choose two.")
