"""Hydra's multirun grammar, turned into jobs: a config and a folder for each."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException
from pydantic import PositiveInt

from nlpexp.config import editions
from nlpexp.config.compose import INCIDENTAL, Composed, digest, slug
from nlpexp.config.defaults import CONF
from nlpexp.config.files import ConfigFiles, Files, isolated_hydra
from nlpexp.config.hydra_keys import sweeper_params
from nlpexp.config.overrides import key_of, quote
from nlpexp.config.spec import RunSpec
from nlpexp.config.stored import Command, StoredRun, defaults_under, runs_under
from nlpexp.config.trees import flatten
from nlpexp.errors import ConfigError
from nlpexp.launch.base import Launcher
from nlpexp.runs.report.naming import given_names

log = logging.getLogger(__name__)

LONGEST_NAME = 100
PLUGINS = "hydra_plugins.nlpexp_plugins."
UNDECIDING = ("sweep.", "seed=", "hydra.mode", "hydra.sweeper.", "hydra.launcher.", "hydra/launcher")


@dataclass(kw_only=True)
class SweepSettings:
    """This class is the `sweep` config node."""

    parallel: PositiveInt | None = None
    keep_going: bool = True
    search: Literal["grid", "halving", "tpe"] = "grid"
    trials: PositiveInt = 20
    prune: bool = True
    baseline: str | None = None
    tune: list[str] = field(default_factory=list)
    names: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        given_names(self.names, "sweep.names")

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(["trials", "prune"], "it is for sweep.search=tpe") if self.search != "tpe" else {}


@dataclass
class SweepJob:
    name: str
    spec: RunSpec
    composed: Composed | None = None

    @property
    def folder(self) -> Path:
        return self.spec.folder

    @cached_property
    def launcher(self) -> Launcher:
        return self.spec.build("launcher")


class Sweep:
    """Each job's folder lies under `hydra.sweep.dir`, and is named by the swept values or `hydra.sweep.subdir`."""

    def __init__(self, overrides: Sequence[str], config_dirs: Files = (), *, sweeps: bool = True) -> None:
        """Without `sweeps` a comma is text, as in a single run's overrides, and only `dataset.folds` makes jobs."""
        if any(key_of(override) == "run_dir" for override in overrides):
            raise ConfigError("run_dir names one run. For a sweep, set hydra.sweep.dir.")
        self.files = ConfigFiles.of(config_dirs)
        self.typed = [quote(override, sweep=sweeps) for override in overrides]
        self.first = first = self._with_params()
        self.is_foreign = not first.composed.whole.hydra.sweeper._target_.startswith(PLUGINS)
        """Someone else's sweeper chooses the jobs."""
        self.settings: SweepSettings = first.today.build("sweep")
        search = self.settings.search
        if self.is_foreign and search != "grid":
            raise ConfigError(f"sweep.search={search} is nlpexp's own sweeper's. Drop it, or drop hydra/sweeper.")
        has_interval = any(override.is_interval_sweep() for override in self.swept)
        if has_interval and search != "tpe" and not self.is_foreign:
            raise ConfigError("An interval has no grid. Add sweep.search=tpe, or list the values.")
        deciding = sorted(text for text in self._fixed if not text.lstrip("+").startswith(UNDECIDING))
        if self.files.primary.parent != CONF.resolve():
            deciding.append(str(self.files.primary))
        folder = Path(first.composed.sweep_dir or editions.newest(Path("sweeps", digest(deciding)[:8])))
        self.move_to(folder.absolute() if first.composed.whole.hydra.job.chdir else folder)
        self._advice = "set another hydra.sweep.dir" if first.composed.sweep_dir else "add keep_defaults=false"
        self._has_told = False
        if any(override.key_or_group == "dataset.folds" for override in self.swept):
            raise ConfigError("dataset.folds cannot be swept. Give it one value.")
        if isinstance(folds := first.today.folds, int) and first.today.fold is None:
            if self.is_foreign:
                raise ConfigError("dataset.folds makes jobs of its own, and needs nlpexp's sweeper. Drop one.")
            self.add(f"dataset.fold={','.join(map(str, range(max(2, folds))))}")
        if search != "grid" and folds:
            raise ConfigError(f"sweep.search={search} judges by one run, so it cannot use dataset.folds. Use a grid.")

    def _parse(self, quoted: Sequence[str]) -> Command:
        """Gives the first job's command."""
        try:
            with isolated_hydra():  # a glob asks Hydra for the group's options
                self.parsed: list[Override] = OverridesParser.create(self.files.loader()).parse_overrides(list(quoted))
        except HydraException as error:
            raise ConfigError(f"The sweep cannot be read: {str(error).splitlines()[0]}") from error
        self.swept = [override for override in self.parsed if override.is_sweep_override()]
        self._fixed = [text for text, item in zip(quoted, self.parsed, strict=True) if not item.is_sweep_override()]
        for item in (item for item in self.swept if item.is_hydra_override()):
            raise ConfigError(f"{item.key_or_group} cannot be swept. Give it one value.")
        return Command(self._overrides([choices(override)[0] for override in self.swept]), self.files, 0)

    def _with_params(self) -> Command:
        """What is typed wins over `hydra.sweeper.params`."""
        typed, failure = set(map(key_of, self.typed)), None
        try:
            first = self._parse(self.typed)
        except ConfigError as error:  # the params may choose the task that has a typed key
            failure = error
            first = self._parse([item for item in self.typed if key_of(item).startswith(("hydra", "experiment"))])
        params = flatten(sweeper_params(first.composed.whole.hydra))
        listed = [f"{key}={'null' if value is None else value}" for key, value in params if value != {}]
        if added := [quote(item, sweep=True) for item in listed if key_of(item) not in typed]:
            return self._parse([*added, *self.typed])
        if failure:
            raise failure
        return first

    def add(self, override: str) -> None:
        """To every job. The folder stays that of the command as it was given."""
        self.parsed += OverridesParser.create().parse_overrides([override])
        if self.parsed[-1].is_sweep_override():
            self.swept.append(self.parsed[-1])
        else:
            self._fixed.append(override)

    def move_to(self, folder: Path) -> None:
        self.folder = folder
        self._defaults = defaults_under(folder) if self.first.keeps_defaults else []
        self.forget_jobs()

    def forget_jobs(self) -> None:
        """Those that were planned and never stored give up their names."""
        stored = {run.relative_to(self.folder).as_posix(): StoredRun.read(run) for run in runs_under(self.folder)}
        self._given: dict[str, str] = {}
        self._numbers: dict[tuple[str, ...], int] = {}
        self._taken = {name: run and digest(run.essentials) for name, run in stored.items()}

    def _spec(self, command: Command) -> RunSpec:
        """With the defaults under which the job is stored. A new job gets those of the newest stored one."""
        specs = [*filter(None, map(command.under, self._defaults)), command.today]
        spec = next((spec for spec in specs[:-1] if spec.identity in self._taken.values()), specs[0])
        if not self._has_told and (note := command.note(spec, self.folder, self._advice)):
            log.warning("%s", note)
            self._has_told = True
        return spec

    def _overrides(self, chosen: Sequence[str]) -> list[str]:
        fixed, picked = iter(self._fixed), iter(chosen)
        return [next(picked if override.is_sweep_override() else fixed) for override in self.parsed]

    def job(self, chosen: Sequence[str], whole: Sequence[str] | None = None) -> SweepJob:
        """For one `key=value` of each swept override. A folder that holds this config already keeps its name.

        `whole` are all the job's overrides, where another sweeper made them.
        """
        number = self._numbers.setdefault(tuple(whole or chosen), len(self._numbers))
        command = Command(self._overrides(chosen) if whole is None else whole, self.files, number)
        spec, composed = self._spec(command), command.composed
        name = self._given_name(composed, spec) if composed.sweep_subdir else self._name(chosen, spec)
        return SweepJob(name, spec.moved_to(self.folder / name), composed)

    def _given_name(self, composed: Composed, spec: RunSpec) -> str:
        name, identity = Path(composed.sweep_subdir).as_posix(), spec.identity
        if Path(name).is_absolute() or name == "." or ".." in Path(name).parts:
            raise ConfigError(f"hydra.sweep.subdir gives {name}, which is not inside the sweep's folder. Change it.")
        if self._given.setdefault(name, identity) != identity:
            raise ConfigError(f"hydra.sweep.subdir gives {name} to two jobs. Put the swept values in it.")
        return name

    def _name(self, chosen: Sequence[str], spec: RunSpec) -> str:
        identity, name = spec.identity, "_".join(map(_name_part, chosen)) or "run"
        if self._taken.get(name) == spec.moved_to(self.folder / name).identity:
            return name
        holders = [other for other, held in self._taken.items() if held == identity]
        # Jobs that only divide the work differently have one identity, and each needs its own folder.
        divides = any(key_of(item).startswith(INCIDENTAL) for item in chosen)
        if holders and name not in holders and not divides:
            name = holders[0]
        elif self._taken.get(name, identity) != identity or len(name) > LONGEST_NAME:
            name = f"{name[:LONGEST_NAME]}-{identity[:6]}"
        self._taken[name] = identity
        return name

    def grid(self) -> list[SweepJob]:
        jobs = (self.job(chosen) for chosen in product(*map(choices, self.swept)))
        return list({job.name: job for job in jobs}.values())


def as_folds(overrides: Sequence[str], config_dirs: Files = ()) -> Sweep:
    """For one run's overrides that set `dataset.folds`. Its `run_dir` becomes the sweep's folder."""
    moved = [
        f"hydra.sweep.dir={item.partition('=')[2]}" if key_of(item) in ("run_dir", "hydra.run.dir") else item
        for item in overrides
    ]
    return Sweep(moved, config_dirs, sweeps=False)


def choices(override: Override) -> list[str]:
    """As `key=value`. For an interval, its two ends."""
    if override.is_interval_sweep():
        interval: Any = override.value()
        return [f"{override.get_key_element()}={end}" for end in (interval.start, interval.end)]
    try:
        [combinations] = BasicSweeper.split_arguments([override], None)
    except (HydraException, ValueError) as error:
        raise ConfigError(f"The sweep cannot be expanded: {str(error).splitlines()[0]}") from error
    if not combinations:
        raise ConfigError(f"{override.input_line} has no values.")
    return list(dict.fromkeys(only for [only] in combinations))


def _name_part(override: str) -> str:
    value = override.partition("=")[2].strip("'\"")
    short = slug(value.rstrip("/").rpartition("/")[2])
    if not value.isascii():  # what the slug drops may be all that tells two values apart
        short = f"{short}-{digest(value)[:6]}".lstrip("-")
    return f"{slug(key_of(override).removesuffix('.name').rpartition('.')[2])}-{short}"
