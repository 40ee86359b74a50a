"""Where the splits come from, and the usual case of files. These classes are the `dataset` config node."""

import difflib
import glob
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Ge, Interval
from pydantic import NonNegativeInt, PositiveInt

from nlpexp.data.cache import default_cache_dir
from nlpexp.data.formats.base import Glimpse
from nlpexp.data.formats.detection import Format, open_table
from nlpexp.data.formats.excel import split_sheet
from nlpexp.data.rows import ID, Choice, Column, Field, Header, Reading, Row, Table, plain_name
from nlpexp.data.spans import Offsets, Overlaps
from nlpexp.errors import ConfigError, DataError, suggest
from nlpexp.io.reads import note_read

SPLITS = ("train", "dev", "test")
SAMPLE_PREFIX = "sample://"
DATA_VARIABLE = "$NLPEXP_DATA"

Paths = str | list[str] | None


@dataclass(kw_only=True)
class Source(ABC):
    cache_dir = default_cache_dir()  # no key of the data set: a run sets its own before reading

    columns: dict[str, Choice] = field(default_factory=dict)
    limit: PositiveInt | None = None
    """Train on a sample of this size, drawn by the run's seed."""
    unlabelled: Paths = None
    """Files of texts without answers, in any format that `predict` reads."""
    unlabelled_limit: PositiveInt | None = None
    hold_out_unsure: bool = False
    """Whether dev and folds may take the rows that `nlpexp suggest` chose for being hard."""
    skip_bad_rows: bool = False
    shots: PositiveInt | None = None
    """Train on this many examples of each label, drawn by the run's seed."""
    dev_share: Annotated[float, Interval(ge=0, lt=1)] = 0.1
    """0 trains on all rows, and gives no estimate."""
    dev_seed: NonNegativeInt = 0
    """Draws dev from train where there is no dev split. Apart from the run's seed, so that all seeds share one dev."""
    least_dev: NonNegativeInt | None = 20
    """No dev is drawn if it would have fewer rows than this."""
    cross_fit_below: NonNegativeInt = 2000
    """With fewer distinct rows no dev is drawn: all rows train, and the estimate comes from folds."""
    draw_by: Literal["content", "position"] = "content"
    """`position` is how release 2 drew dev and folds. It parts copies of a row, and lets that release's runs resume."""
    read_by: Literal["content", "layout"] = "content"
    """`layout` trusts names and places as release 2 did, and lets that release's runs resume."""
    group_by: Column | None = None
    """Rows that share this column's value stay on one side, when dev or a fold is drawn."""
    folds: Annotated[int, Ge(2)] | None = None
    fold: NonNegativeInt | None = None
    """The one that is dev in this run, from 0."""
    task: str | None = None
    """The task that a preset is made for."""
    encoding: str | None = None
    header: Header = "auto"
    overlaps: Overlaps = "error"
    offsets: Offsets = "auto"

    def idle_keys(self) -> dict[str, str]:
        keys = ["dev", "dev_share", "least_dev", "cross_fit_below"]
        return dict.fromkeys(keys, "each fold is dev in its turn") if self.folds else {}

    def add_side_files(self, files: Mapping[str, Paths]) -> None:
        """The files that a task reads beside the splits become attributes, named as their keys are."""
        vars(self).update(files)

    def side_paths(self, key: str) -> list[Path]:
        return _all_files(getattr(self, key, None), f"dataset.{key}")

    def side_tables(self, key: str) -> list[Table]:
        return open_files(getattr(self, key, None), (), key=f"dataset.{key}", encoding=self.encoding)

    def unlabelled_tables(self, fields: Sequence[Field]) -> list[Table]:
        options: dict[str, Any] = {"encoding": self.encoding, "names": named_columns(self.columns)}
        return open_files(
            self.unlabelled, fields, key="dataset.unlabelled", may_be_raw=True, header=self.header, **options
        )

    @abstractmethod
    def tables(self, split: str, fields: Sequence[Field]) -> list[Table]:
        """The tables of one split; none if the source lacks it."""


@dataclass(kw_only=True)
class Files(Source):
    """Each split is a path, a glob, or a list of them."""

    train: Paths = None
    dev: Paths = None
    test: Paths = None
    format: Format = "auto"
    optional_test: bool = False
    """For presets: benchmarks come with or without their test file."""
    split_by: str | None = None
    """A column of the train file. Its rows with one of these values are dev or test instead."""
    dev_values: list[str | int] = field(default_factory=list)
    test_values: list[str | int] = field(default_factory=list)

    def __post_init__(self) -> None:
        if not (self.train or self.unlabelled):
            raise ConfigError("dataset.train is not set. Name your training file: dataset.train=<path or glob>.")
        if bool(self.split_by) != bool(self.dev_values or self.test_values):
            raise ConfigError("dataset.split_by names a column, and goes with dataset.dev_values or .test_values.")
        for split in ("dev", "test"):
            if getattr(self, split) and getattr(self, f"{split}_values"):
                raise ConfigError(f"dataset.{split} and dataset.{split}_values both give the {split} rows. Drop one.")
        self._refuse_mixed_sample(SPLITS)

    def add_side_files(self, files: Mapping[str, Paths]) -> None:
        super().add_side_files(files)
        self._refuse_mixed_sample(files)

    def _refuse_mixed_sample(self, keys: Iterable[str]) -> None:
        bundled = [split for split in ("train", *keys) if str(getattr(self, split)).startswith(SAMPLE_PREFIX)]
        if bundled and "train" not in bundled:
            raise ConfigError(
                f"dataset.train is your file, but dataset.{bundled[0]} is still the bundled sample. Add dataset=files."
            )

    def tables(self, split: str, fields: Sequence[Field]) -> list[Table]:
        if self.split_by and (split == "train" or getattr(self, f"{split}_values")):
            return [self._part(table, split) for table in self._open("train", fields)]
        return [_noting_splits(table) if split == "train" else table for table in self._open(split, fields)]

    def _part(self, table: Table, split: str) -> Table:
        if self.split_by not in table.columns:
            raise DataError(
                f"dataset.split_by: {table.source} has no such column. {suggest(str(self.split_by), table.columns)}"
            )
        homes = {str(value): name for name in ("dev", "test") for value in getattr(self, f"{name}_values")}
        rows = (r for r in table.rows if homes.get(str(r.values.get(str(self.split_by))).strip(), "train") == split)
        return replace(table, rows=rows)

    def _open(self, split: str, fields: Sequence[Field]) -> list[Table]:
        if split == "test" and self.optional_test and str(self.test).startswith(DATA_VARIABLE):
            try:
                find_files(str(self.test), "dataset.test")
            except DataError:
                return []
        return open_files(
            getattr(self, split),
            fields,
            key=f"dataset.{split}",
            format=self.format,
            encoding=self.encoding,
            names=named_columns(self.columns),
            header=self.header,
            by_layout=self.read_by == "layout",
        )


def _noting_splits(table: Table) -> Table:
    """As in what `nlpexp prepare` writes."""

    def noted(row: Row) -> Row:
        if (split := row.values.get("split")) in ("dev", "validation", "test"):
            keys = f"dataset.split_by=split dataset.{'test' if split == 'test' else 'dev'}_values=[{split}]"
            message = f"Rows whose column split says {split} are trained on; to keep them apart, add {keys}"
            table.findings.add("splits", row.place(), message)
        return row

    return replace(table, rows=map(noted, table.rows)) if "split" in table.columns else table


def named_columns(chosen: Mapping[str, Choice]) -> list[str]:
    names = (name for choice in chosen.values() for name in (choice if isinstance(choice, list) else [choice]))
    return [name for name in names if isinstance(name, str)]


def open_files(
    patterns: Paths,
    fields: Sequence[Field],
    *,
    key: str,
    format: Format = "auto",
    encoding: str | None = None,
    names: Sequence[str] = (),
    may_be_raw: bool = False,
    header: Header = None,
    by_layout: bool = False,
) -> list[Table]:
    """`names` are columns that the user named. `may_be_raw` admits plain text, which only prediction can use."""
    usual = [name for wanted in (*fields, ID) for name in (wanted.name, *wanted.aliases, *wanted.fallbacks)]
    known = set(map(plain_name, (*usual, *names))) - {""}
    reading = Reading(encoding, known, header=header, fields=fields, by_layout=by_layout)
    may_be_raw = may_be_raw or [wanted.name for wanted in fields] == ["text"]
    tables, opened_by = [], dict[str, Path]()
    for path in _all_files(patterns, key):
        table = open_table(Glimpse(path, reading, may_be_raw), format)
        if opened_by.setdefault(table.source, path) == path:  # a glob may match both of brat's files
            tables.append(table)
    return tables


def _all_files(patterns: Paths, key: str) -> list[Path]:
    listed = [patterns] if isinstance(patterns, str) else patterns or []
    return [path for pattern in listed for path in find_files(pattern, key)]


def find_files(pattern: str, key: str) -> list[Path]:
    paths = _matches(pattern, key)
    note_read(split_sheet(path)[0] for path in paths)
    return paths


def _matches(pattern: str, key: str) -> list[Path]:
    if pattern.startswith(SAMPLE_PREFIX):
        pattern = str(Path(__file__).parents[1] / "samples" / pattern.removeprefix(SAMPLE_PREFIX))
    elif pattern.startswith(DATA_VARIABLE):
        if not os.environ.get("NLPEXP_DATA"):
            raise DataError(f"{key} is {pattern}, but NLPEXP_DATA is not set. Point it at your folder of data sets.")
        # A preset may give a file's other names, as `folder/train.50k.json|train.json`.
        first, *others = pattern.removeprefix(DATA_VARIABLE).split("|")
        wanted = Path(os.environ["NLPEXP_DATA"] + first)
        pattern = str(next((path for path in (wanted, *map(wanted.with_name, others)) if path.exists()), wanted))
    path = Path(pattern).expanduser()
    if split_sheet(path)[0].exists():  # before globbing, since a real name may hold brackets
        return [path]
    if matches := sorted(glob.glob(str(path), recursive=True)):  # noqa: PTH207 (Path.glob refuses absolute patterns)
        return [Path(match) for match in matches]
    siblings = [child.name for child in path.parent.iterdir()] if path.parent.is_dir() else []
    near = difflib.get_close_matches(path.name, siblings, 1)
    hint = suggest(path.name, siblings) if near or 0 < len(siblings) <= 20 else "Check the path."
    raise DataError(f"{key}: no file matches {path}. {hint}")
