"""For each thing that a field can want, which columns look the part and which cannot be it."""

from collections.abc import Mapping, Sequence

from nlpexp.data.formats.layers import is_nested
from nlpexp.data.profile import BLANKS, FEW_ROWS, MANY_ROWS, Profile
from nlpexp.data.rows import Field

Profiles = Mapping[str, Profile]

SPLIT_NAMES = {"train", "training", "dev", "val", "valid", "validation", "test"}


class Role:
    """`free` are the columns that no field has, in their order, and `taken` are those of the other fields."""

    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        """Each is an honest reading."""
        return []

    def last_resort(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        return []

    def is_impossible(self, column: Profile) -> bool:
        """Whatever it is called, and whoever chose it."""
        return False

    def is_unlikely(self, column: Profile) -> bool:
        """It is not taken while another column fits."""
        return False

    def rivals(self, column: Profile, free: Profiles) -> list[str]:
        """For a column that only has one of the usual names, those that look the part better."""
        return []


class Audio(Role):
    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        return [name for name, column in free.items() if column.kind == "audio"]

    def is_unlikely(self, column: Profile) -> bool:
        return column.kind in ("text", "date", "empty")


class SecondText(Role):
    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        return [name for name, column in free.items() if column.kind == "text"]


class Transcript(SecondText):
    def last_resort(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        if any(column.kind == "text" for column in taken):
            return []
        wordy = {
            name: column
            for name, column in free.items()
            if column.kind in ("values", "id", "constant") and not column.is_numeric
        }
        wordy = {name: column for name, column in wordy.items() if column.kind != "id"} or wordy
        most = max((column.variety for column in wordy.values()), default=0)
        return [name for name, column in wordy.items() if column.variety == most]

    def is_impossible(self, column: Profile) -> bool:
        return column.kind == "audio" and len(column.filled) >= FEW_ROWS


class Text(Transcript):
    def is_impossible(self, column: Profile) -> bool:
        return False  # names of files can be classified too

    def is_unlikely(self, column: Profile) -> bool:
        if column.kind in ("empty", "object"):
            return column.is_whole or column.kind == "object"
        return len(column.filled) >= FEW_ROWS and (column.is_numeric or column.kind in ("date", "audio"))

    def rivals(self, column: Profile, free: Profiles) -> list[str]:
        is_poor = 2 * len(column.filled) < len(column.cells) or (column.kind != "text" and column.variety <= 0.5)
        is_poor = is_poor or (column.kind == "id" and column.words == 1)
        return self.fitting(free, ()) if is_poor and len(column.cells) >= FEW_ROWS else []


class Label(Role):
    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        def fits(column: Profile) -> bool:
            if column.kind == "values":
                is_split = {text.casefold() for text in column.texts} <= SPLIT_NAMES
                return not is_split and (len(column.filled) < MANY_ROWS or column.variety < 0.9 or column.is_listed)
            if column.kind == "id":
                return column.is_counts and len(column.filled) < MANY_ROWS and not _rises(column)
            return column.kind == "number" or (column.kind == "tags" and not column.is_listed and column.words == 1)

        return [name for name, column in free.items() if fits(column)]

    def is_impossible(self, column: Profile) -> bool:
        return column.is_sentences

    def is_unlikely(self, column: Profile) -> bool:
        is_id = column.kind == "id" and len(column.filled) >= FEW_ROWS and column.density in (None, 1)
        return is_id or column.kind in ("constant", "date") or (column.kind == "empty" and column.is_whole)

    def rivals(self, column: Profile, free: Profiles) -> list[str]:
        return [name for name in self.fitting(free, ()) if free[name].kind == "values"] if column.is_counts else []


def _rises(column: Profile) -> bool:
    numbers = list(map(int, column.texts))
    return numbers == sorted(numbers)


class Words(Role):
    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        """The first of the varied ones, since lemmas and glosses follow their words."""
        others = [*free.values(), *taken]
        texts = [len(column.flat) for column in others if column.kind == "text" and not column.is_listed]
        beside = [column for column in others if column.kind != "spans"]
        sequences = {
            name: column
            for name, column in free.items()
            if column.kind not in ("tags", "spans", "object", "empty") and not column.is_positions
            if column.varies or max(column.lengths) < 2  # unlike the name of a sentence
            # A list that is shorter than the text beside it has keywords.
            if (column.is_listed and len(column.flat) >= 0.8 * min(texts, default=0))
            or any(other is not column and column.runs_with(other) for other in beside)
        }
        most = min(300, max((len(column.items) for column in sequences.values()), default=0) / 2)
        varied = [name for name, column in sequences.items() if len(column.items) > most]
        return ([name for name in varied if not sequences[name].is_coded] or varied)[:1]

    def last_resort(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        lists = {name: column for name, column in free.items() if column.is_listed}
        lists = {name: column for name, column in lists.items() if column.kind not in ("spans", "object")}
        if any(column.kind == "text" and not column.is_listed for column in free.values()):
            return []
        return [name for name, column in lists.items() if not column.is_marked and not column.is_rising][:1]

    def is_impossible(self, column: Profile) -> bool:
        return column.is_listed and column.kind not in ("spans", "object") and column.has_long_items

    def is_unlikely(self, column: Profile) -> bool:
        return column.is_listed and len(column.flat) >= FEW_ROWS and (column.is_positions or column.is_marked)


class Tags(Role):
    def fitting(self, free: Profiles, taken: Sequence[Profile]) -> list[str]:
        """Entities come last by custom. So other tags before them are no reading, and those after them are."""
        if spans := [name for name, column in free.items() if column.kind == "spans"]:
            return spans + [name for name, column in free.items() if column.is_marked]
        schemes = {name: column for name, column in free.items() if column.kind == "tags"}
        plain = [name for name, column in free.items() if name not in schemes and self._may_be_plain(column, taken)]
        rich = [name for name in plain if _is_tag_set(free[name])]
        if not schemes:
            return rich or [name for name in plain if free[name].varies] or plain
        main = _outer_layers({name: column for name, column in schemes.items() if column.is_marked})
        if not main:
            main = _outer_layers({name: column for name, column in schemes.items() if column.span_types})
            main = main or list(schemes)[-1:]
        others = [*rich, *(name for name in _outer_layers(schemes) if schemes[name].span_types)]
        return main + [name for name in list(free)[list(free).index(main[-1]) + 1 :] if name in others]

    def _may_be_plain(self, column: Profile, taken: Sequence[Profile]) -> bool:
        is_sequence = column.kind not in ("object", "empty") and any(map(column.runs_with, taken))
        return is_sequence and not (self.is_impossible(column) or column.is_rising)

    def is_impossible(self, column: Profile) -> bool:
        if column.kind in ("tags", "spans", "object") or column.is_positions:
            return False
        return column.is_sentences or column.has_long_items or (column.is_listed and column.is_vocabulary)

    def is_unlikely(self, column: Profile) -> bool:
        if column.kind in ("tags", "spans", "object") or len(column.flat) < FEW_ROWS:
            return column.kind == "empty" and column.is_whole
        return column.is_rising or (column.is_whole and len(column.items) == 1)

    def rivals(self, column: Profile, free: Profiles) -> list[str]:
        if column.kind in ("tags", "spans", "object") or (column.is_listed and not column.flat):
            return []
        return [
            name for name, other in free.items() if other.is_marked or (other.kind == "spans" and not column.is_listed)
        ]


def _is_tag_set(column: Profile) -> bool:
    """As parts of speech are, and a mark for a space or a capital is not."""
    if not column.varies or column.is_positions or len(column.items.keys() - BLANKS) < 4:
        return False
    return max(column.items.values()) < 0.6 * len(column.flat)


def _outer_layers(schemes: Profiles) -> list[str]:
    outer: list[str] = []
    for name, column in schemes.items():
        before = [schemes[other] for other in outer]
        if not any(column.flat == other.flat or _is_inside(column, other) for other in before):
            outer.append(name)
    return outer


def _is_inside(inner: Profile, outer: Profile) -> bool:
    return inner.kind == outer.kind == "tags" and not outer.is_chunks and is_nested(inner.flat, outer.flat)


def inner_layers(tags: Profile, following: Profiles) -> list[str]:
    """The columns right after that of the tags whose spans lie in its spans."""
    layers = []
    for name, column in following.items():
        if not (tags.is_listed and _is_inside(column, tags)):
            break
        layers.append(name)
    return layers


def has_type_first(pairs: Sequence[Sequence[str]]) -> bool:
    """Of rows that should each be a name and its type. Types repeat, and names do not."""
    first, second = (Profile([pair[side] for pair in pairs]) for side in (0, 1))
    return len(second.filled) == len(pairs) >= FEW_ROWS and first.variety <= 0.6 and second.variety >= 0.9


_ROLES = {"audio": Audio(), "words": Words(), "tags": Tags(), "text": Text(), "second_text": SecondText()}
_ROLES |= {"label": Label()}
ORDER = list(_ROLES)
"""In which the fields choose: the most telling look first."""


def role_of(wanted: Field) -> Role:
    return Transcript() if wanted.answer == "text" else _ROLES.get(wanted.content or "", Role())
