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

from nlpexp.errors import ConfigError
from nlpexp.launch.base import Launcher
from nlpexp.launch.training import launcher_of
from nlpexp.runs.config import INCIDENTAL, digest, slug
from nlpexp.runs.overrides import key_of, quote
from nlpexp.runs.spec import RunSpec
from nlpexp.runs.stored import Command, StoredRun, defaults_under

log = logging.getLogger(__name__)

LONGEST_NAME = 100


@dataclass(kw_only=True)
class SweepSettings:
    """This class is the `sweep` config node."""

    parallel: PositiveInt | None = None
    keep_going: bool = True
    search: Literal["grid", "tpe"] = "grid"
    trials: PositiveInt = 20
    prune: bool = True
    baseline: str | None = None
    tune: list[str] = field(default_factory=list)

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(["trials", "prune"] * (self.search == "grid"), "it is for sweep.search=tpe")


@dataclass
class SweepJob:
    name: str
    spec: RunSpec

    @property
    def folder(self) -> Path:
        return self.spec.folder

    @cached_property
    def launcher(self) -> Launcher:
        return launcher_of(self.spec)


class Sweep:
    """Each job's folder lies directly under `hydra.sweep.dir`, and is named by the values that are swept."""

    def __init__(self, overrides: Sequence[str], config_dirs: Sequence[str] = (), *, sweeps: bool = True) -> None:
        """Without `sweeps` a comma is text, as in a single run's overrides, and only `dataset.folds` makes jobs."""
        if any(key_of(override) == "run_dir" for override in overrides):
            raise ConfigError("run_dir names one run. For a sweep, set hydra.sweep.dir.")
        self._config_dirs = config_dirs
        quoted = [quote(override, sweep=sweeps) for override in overrides]
        self.parsed: list[Override] = OverridesParser.create().parse_overrides(quoted)
        self.swept = [override for override in self.parsed if override.is_sweep_override()]
        self._fixed = [text for text, own in zip(quoted, self.parsed, strict=True) if not own.is_sweep_override()]
        first = Command(self._overrides([choices(override)[0] for override in self.swept]), config_dirs)
        self.settings: SweepSettings = first.today.build("sweep")
        if self.settings.search == "grid" and any(override.is_interval_sweep() for override in self.swept):
            raise ConfigError("An interval has no grid. Add sweep.search=tpe, or list the values.")
        deciding = sorted(text for text in self._fixed if not text.startswith(("sweep.", "seed=")))
        self.folder = Path(first.composed.sweep_dir or f"sweeps/{digest(deciding)[:8]}")
        self._advice = "set another hydra.sweep.dir" if first.composed.sweep_dir else "add keep_defaults=false"
        self.forget_jobs()
        self._defaults = defaults_under(self.folder) if first.keeps_defaults else []
        self._has_told = False
        dataset = first.today.config["dataset"]
        if any(override.key_or_group == "dataset.folds" for override in self.swept):
            raise ConfigError("dataset.folds cannot be swept. Give it one value.")
        if isinstance(folds := dataset.get("folds"), int) and dataset.get("fold") is None:
            self.add(f"dataset.fold={','.join(map(str, range(max(2, folds))))}")
        if self.settings.search == "tpe" and folds:
            raise ConfigError("sweep.search=tpe judges a trial by one run, so it cannot use dataset.folds. Use a grid.")

    def add(self, override: str) -> None:
        """To every job. The folder stays that of the command as it was given."""
        self.parsed += OverridesParser.create().parse_overrides([override])
        if self.parsed[-1].is_sweep_override():
            self.swept.append(self.parsed[-1])
        else:
            self._fixed.append(override)

    def forget_jobs(self) -> None:
        """Those that were planned and never stored give up their names."""
        stored = {file.parent.name: StoredRun.read(file.parent) for file in sorted(self.folder.glob("*/config.yaml"))}
        self._taken = {name: run and digest(run.essentials) for name, run in stored.items()}

    def _spec(self, chosen: Sequence[str]) -> RunSpec:
        """With the defaults under which the job is stored. A new job gets those of the newest stored one."""
        command = Command(self._overrides(chosen), self._config_dirs)
        specs = [*filter(None, map(command.under, self._defaults)), command.today]
        spec = next((own for own in specs[:-1] if own.identity in self._taken.values()), specs[0])
        if not self._has_told and (note := command.note(spec, self.folder, self._advice)):
            log.warning("%s", note)
            self._has_told = True
        return spec

    def _overrides(self, chosen: Sequence[str]) -> list[str]:
        fixed, picked = iter(self._fixed), iter(chosen)
        return [next(picked if override.is_sweep_override() else fixed) for override in self.parsed]

    def job(self, chosen: Sequence[str]) -> SweepJob:
        """For one `key=value` of each swept override. A folder that holds this config already keeps its name."""
        spec = self._spec(chosen)
        identity = spec.identity
        name = "_".join(map(_name_part, chosen)) or "run"
        holders = [own for own, held in self._taken.items() if held == identity]
        # Jobs that only divide the work differently have one identity, and each needs its own folder.
        divides = any(key_of(item).startswith(INCIDENTAL) for item in chosen)
        if holders and name not in holders and not divides:
            name = holders[0]
        elif self._taken.get(name, identity) != identity or len(name) > LONGEST_NAME:
            name = f"{name[:LONGEST_NAME]}-{identity[:6]}"
        self._taken[name] = identity
        return SweepJob(name, spec.moved_to(self.folder / name))

    def grid(self) -> list[SweepJob]:
        jobs = (self.job(chosen) for chosen in product(*map(choices, self.swept)))
        return list({job.name: job for job in jobs}.values())


def as_folds(overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> Sweep:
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
