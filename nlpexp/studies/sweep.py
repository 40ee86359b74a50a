"""Hydra's multirun grammar, expanded into one config for each job."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from nlpexp.errors import ConfigError
from nlpexp.runs.config import Config, compose_quoted, digest, slug
from nlpexp.runs.overrides import key_of, quote


@dataclass
class SweepJob:
    name: str
    config: Config


def expand(overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> list[SweepJob]:
    """Each job's folder lies directly under `hydra.sweep.dir`, and is named by the values that are swept."""
    if any(key_of(override) == "run_dir" for override in overrides):
        raise ConfigError("run_dir names one run. For a sweep, set hydra.sweep.dir.")
    quoted = [quote(override, sweep=True) for override in overrides]
    try:
        parsed = OverridesParser.create().parse_overrides(quoted)
        [combinations] = BasicSweeper.split_arguments(parsed, None)
    except (HydraException, ValueError) as error:
        raise ConfigError(f"The sweep cannot be expanded: {str(error).splitlines()[0]}") from error
    swept = {override.key_or_group for override in parsed if override.is_sweep_override()}
    jobs: dict[str, SweepJob] = {}
    for combination in dict.fromkeys(map(tuple, combinations)):
        composed = compose_quoted(combination, config_dirs)
        chosen = [item for item in combination if key_of(item) in swept]
        name = "_".join(map(_name_part, chosen)) or "run"
        if name in jobs:
            name += f"-{digest(chosen)[:6]}"
        folder = composed.sweep_dir or f"sweeps/{digest(sorted(i for i in combination if i not in chosen))[:8]}"
        jobs[name] = SweepJob(name, composed.config | {"run_dir": str(Path(folder) / name)})
    return list(jobs.values())


def _name_part(override: str) -> str:
    value = override.partition("=")[2].strip("'\"")
    short = slug(value.rstrip("/").rpartition("/")[2])
    if not value.isascii():  # what the slug drops may be all that tells two values apart
        short = f"{short}-{digest(value)[:6]}".lstrip("-")
    return f"{slug(key_of(override).removesuffix('.name').rpartition('.')[2])}-{short}"
