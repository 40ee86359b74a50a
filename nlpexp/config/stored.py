"""Finds what a command stored before, and composes the command with the defaults that it had then.

Only the defaults are old. The overrides and the user's own YAML files are today's, so a change in those is still one.
"""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from nlpexp.config.compose import RUNS, SURROUNDINGS, compose_quoted, differences, essentials
from nlpexp.config.defaults import Defaults, located, shipped_classes
from nlpexp.config.files import ConfigFiles, Files
from nlpexp.config.overrides import quote
from nlpexp.config.spec import RunSpec
from nlpexp.config.stages import STAGES
from nlpexp.errors import ConfigError
from nlpexp.io import names

log = logging.getLogger(__name__)

DIFFERENCES_SHOWN = 3
DEEPEST = 6


@dataclass
class StoredRun:
    folder: Path
    essentials: dict[str, Any]
    defaults: Defaults | None

    @classmethod
    def read(cls, folder: Path) -> "StoredRun | None":
        try:
            settings = essentials(yaml.safe_load((folder / "config.yaml").read_text(encoding="utf-8")))
        except (OSError, ValueError, yaml.YAMLError, AttributeError):
            return None
        return cls(folder, settings, Defaults.of_run(folder))


def has_checkpoints(folder: Path) -> bool:
    return any(folder.glob("checkpoints/step-*")) or any(folder.glob(f"checkpoints/{names.FOLDS}/*/step-*"))


def has_work(folder: Path) -> bool:
    return any((folder / name).exists() for name in ("model", "metrics.json")) or has_checkpoints(folder)


def runs_under(parent: Path) -> list[Path]:
    """Those on the first level that has any, since `hydra.sweep.subdir` may be a path. Stages are left out."""
    for depth in range(1, DEEPEST + 1):
        found = [file.parent for file in sorted(parent.glob("*/" * depth + "config.yaml"))]
        found = [folder for folder in found if STAGES not in folder.relative_to(parent).parts[:-1]]
        if found := [folder for folder in found if folder.name != ".hydra" and (depth == 1 or names.is_run(folder))]:
            return found
    return []


def defaults_under(parent: Path) -> list[Defaults]:
    """The distinct ones of the runs in a folder, the most recently started first."""
    found: list[Defaults] = []
    for folder in sorted(runs_under(parent), key=lambda folder: -(folder / "config.yaml").stat().st_mtime_ns):
        if (defaults := Defaults.of_run(folder)) and defaults not in found:
            found.append(defaults)
    return found


class Command:
    """The overrides of one run, quoted for Hydra."""

    def __init__(self, overrides: Sequence[str], config_dirs: Files = (), job: int | None = None) -> None:
        self._overrides, self.files, self._job = overrides, ConfigFiles.of(config_dirs), job
        self.composed = compose_quoted(overrides, config_dirs, job=job)
        self.today = RunSpec(self.composed.config, chosen=self.composed.chosen, ambience=self.composed.ambience)
        self.keeps_defaults = self.composed.config.get("keep_defaults") is not False

    def under(self, defaults: Defaults | None) -> RunSpec | None:
        """None if the command has no meaning with those defaults."""
        if defaults is None or defaults == self.today.defaults:
            return self.today if defaults else None
        today = self.today.config
        try:
            with defaults.as_folder() as conf:
                config = compose_quoted(list(map(self._adding, self._overrides)), self.files, conf, self._job).config
        except (ConfigError, yaml.YAMLError, KeyError, AttributeError):  # the last three if the copy is damaged
            return None
        config |= {
            key: today[key] for key in SURROUNDINGS if key in today and (key != "run_dir" or self.composed.is_named)
        }
        # The copy comes from a run folder, which may be anyone's. It must not choose code to run.
        if {*map(located, _targets(config))} - {*shipped_classes().values(), *map(located, _targets(today))}:
            return None
        return replace(self.today, config=config, defaults=defaults)

    def _adding(self, override: str) -> str:
        """Today's defaults have the key, and older ones may not."""
        key = override.partition("=")[0]
        is_value = "." in key or not isinstance(self.today.config.get(key, {}), dict)
        return f"++{override}" if is_value and not set(key) & set("+~@/") else override

    def note(self, kept: RunSpec, folder: Path, advice: str) -> str | None:
        """The line that tells of kept defaults, if any of them matters."""
        changed = [f"{key}={old}, today {new}" for key, (old, new) in self._changes(kept)]
        shown = "; ".join(changed[:DIFFERENCES_SHOWN]) + ("; and more" if len(changed) > DIFFERENCES_SHOWN else "")
        line = f"{folder} keeps the defaults that it was started with ({shown}). For today's, {advice}."
        return line if changed else None

    def _changes(self, kept: RunSpec) -> Iterable[tuple[str, tuple[Any, ...]]]:
        changes = differences(kept.essentials, self.today.essentials).items()
        for key, pair in sorted(changes, key=lambda change: change[1][0] is None):  # new keys say least
            yield key, tuple("unset" if value is None else value for value in pair)


def _targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_target_" in value:
        yield str(value["_target_"])
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _targets(item)


def resolve(overrides: Sequence[str], config_dirs: Files = ()) -> RunSpec:
    """The run that a command means: the one that it stored, if there is one, and else a new one."""
    return meant_by(Command([quote(override, sweep=False) for override in overrides], config_dirs))


def meant_by(command: Command) -> RunSpec:
    spec = (_stored_by(command) if command.keeps_defaults else None) or command.today
    advice = "set another run_dir" if command.composed.is_named else "add keep_defaults=false"
    if note := command.note(spec, spec.folder, advice):
        log.warning("%s", note)
    return spec.moved_to(spec.folder)


def _stored_by(command: Command) -> RunSpec | None:
    today = command.today
    if stored := StoredRun.read(today.folder):
        kept = command.under(stored.defaults)
        if kept and not differences(stored.essentials, kept.essentials):
            return kept.moved_to(today.folder)
        # Something else was typed. If that is refused, the message should name it alone, and no default.
        is_refused = has_work(stored.folder) and differences(stored.essentials, today.essentials)
        return kept.moved_to(today.folder) if kept and is_refused else None
    for defaults in () if command.composed.is_named else defaults_under(Path(RUNS)):
        kept = command.under(defaults)
        if kept and (stored := StoredRun.read(kept.folder)) and stored.defaults == defaults:
            return kept
    return None
