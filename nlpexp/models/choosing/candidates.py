"""The table `model.candidates`, and the rows of it that fit a data set. No model is opened here."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import NonNegativeInt, PositiveInt

from nlpexp.config.nodes import argument_problems
from nlpexp.errors import ConfigError

KEY = "model.candidates"
OTHER = "other"
MOST = 3


@dataclass
class Probe:
    """A text with its answers, for comparing models on."""

    text: str
    answers: Sequence[Hashable | list[Hashable] | float] = ()
    """One for each span: a label, a list of labels, or a number."""
    spans: Sequence[tuple[int, int]] | None = None
    """In characters. By default one, of all the text."""
    pair: str | None = None


@dataclass(kw_only=True)
class Needs:
    """What a task asks of a model."""

    use: str
    """A section of the table."""
    probes: Sequence[Probe]
    """From a sample of train. Without answers they only show the language."""
    has_classes: bool = False
    """Its `labels_in` are classes."""
    is_tokenized: bool = True
    """The model reads these texts. A recogniser only writes them."""
    hint: str = ""
    """What to try where the table has none."""


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    use: str
    rows: int
    languages: tuple[str, ...]
    """ISO 639 codes, the commonest first."""
    classes: int = 0

    def __str__(self) -> str:
        classes = f" of {self.classes:,} classes" if self.classes else ""
        return f"{self.use.replace('_', ' ')} in {' and '.join(self.languages)}, from {self.rows:,} rows{classes}"


@dataclass(kw_only=True)
class Candidate:
    name: str
    languages: list[str] = field(default_factory=lambda: [OTHER])
    """`other` stands for mixed data, and for any language that no fitting row names."""
    least_rows: NonNegativeInt = 0
    most_rows: PositiveInt | None = None
    most_classes: PositiveInt | None = None

    def fits_size(self, data: DataProfile) -> bool:
        few_enough = data.rows <= (self.most_rows or data.rows) and data.classes <= (self.most_classes or data.classes)
        return few_enough and data.rows >= self.least_rows


def fitting(table: Mapping[str, Mapping[str, Any] | None], data: DataProfile) -> list[str]:
    """The names of the models that fit, in the table's order."""
    rows = []
    for key, row in (table.get(data.use) or {}).items():
        if row is None:
            continue
        if not isinstance(row, dict):
            raise ConfigError(f"{KEY}.{data.use}.{key} should look like {{name:ID,languages:[de]}}.")
        if problems := argument_problems(Candidate, row, f"{KEY}.{data.use}.{key}."):
            raise ConfigError(" ".join(problems))
        rows.append(Candidate(**row))
    rows = [row for row in rows if row.fits_size(data)]
    named = [row for row in rows if set(data.languages) <= set(row.languages)]
    names = list(dict.fromkeys(row.name for row in named or [row for row in rows if OTHER in row.languages]))
    if len(names) > MOST:
        raise ConfigError(
            f"{len(names)} of {KEY}.{data.use} fit this data, and at most {MOST} are compared: {', '.join(names)}. "
            "Set the others' rows to null."
        )
    return names
