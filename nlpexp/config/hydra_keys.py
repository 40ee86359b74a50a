"""The `hydra` node: what nlpexp takes from it, and what it refuses."""

import glob
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf, JobConf
from omegaconf import DictConfig, OmegaConf

from nlpexp.config.overrides import PATH_KEYS
from nlpexp.config.stages import STAGES
from nlpexp.errors import ConfigError, suggest
from nlpexp.io.environment import environment

SET_BY_HYDRA = ("runtime", "overrides", "job.id", "job.num", "job.config_name", "job.override_dirname")
FOR_HELP = ("help", "hydra_help")
FOR_SWEEPS = ("hydra.sweep.", "hydra.sweeper", "hydra.launcher", "hydra/sweeper", "hydra/launcher")


@dataclass(frozen=True)
class Ambience:
    """What `hydra.job.env_set` and `hydra.verbose` ask of every process that works on a run."""

    variables: dict[str, str] = field(default_factory=dict)
    verbose: tuple[str, ...] = ()
    """Loggers that show their debug messages."""

    @classmethod
    def of(cls, hydra: DictConfig) -> "Ambience":
        verbose = hydra.verbose
        names = ["nlpexp"] if verbose is True else [verbose] if isinstance(verbose, str) else verbose or []
        if not isinstance(names, Sequence):
            raise ConfigError(f"hydra.verbose={verbose} should be true, or the names of loggers.")
        return cls({str(name): str(value) for name, value in hydra.job.env_set.items()}, tuple(map(str, names)))

    @contextmanager
    def applied(self) -> Iterator[None]:
        levels = {logger: logger.level for logger in map(logging.getLogger, self.verbose)}
        shown = logging.StreamHandler()
        unheard = [logger for logger in levels if not logger.hasHandlers()]
        for logger in levels:
            logger.setLevel(logging.DEBUG)
        for logger in unheard:
            logger.addHandler(shown)
        try:
            with environment(**self.variables) if self.variables else nullcontext():
                yield
        finally:
            for logger, level in levels.items():
                logger.setLevel(level)
                logger.removeHandler(shown)


def require_obeyed(chosen: Sequence[str]) -> None:
    known = {
        "hydra": [entry.name for entry in fields(HydraConf)],
        "hydra.job": [entry.name for entry in fields(JobConf)],
        "hydra.run": ["dir"],
        "hydra.sweep": ["dir", "subdir"],
    }
    for key in (key for key in chosen if key.startswith("hydra.")):
        for node, names in known.items():
            if key.startswith(f"{node}.") and (name := key[len(node) + 1 :].partition(".")[0]) not in names:
                raise ConfigError(f"There is no key {node}.{name}. {suggest(name, names)}")
        if any(f"{key}.".startswith(f"hydra.{name}.") for name in SET_BY_HYDRA):
            raise ConfigError(f"{key} is Hydra's own to set. Drop it.")
        if key.split(".")[1] in FOR_HELP:
            raise ConfigError(f"{key} is not used, since nlpexp writes its own help. Drop it.")


def sweeper_params(hydra: DictConfig) -> dict[str, Any]:
    params: Any = hydra.sweeper.get("params")
    return OmegaConf.to_container(params, resolve=False) if OmegaConf.is_dict(params) else {}  # type: ignore[return-value]


def anchor_paths(config: dict[str, Any]) -> None:
    """For `hydra.job.chdir`: a relative path that exists where the command was typed goes on meaning that file."""

    def anchored(value: Any, is_made: bool) -> Any:
        if isinstance(value, list):
            return [anchored(item, is_made) for item in value]
        is_path = isinstance(value, str) and value and not value.startswith("~")
        is_found = is_path and (is_made or Path(value.partition("#")[0]).exists() or glob.glob(value))  # noqa: PTH207
        return str(Path(value).absolute()) if is_found else value

    for key in PATH_KEYS:
        node, _, name = key.rpartition(".")
        if isinstance(section := config.get(node) if node else config, dict) and name in section:
            section[name] = anchored(section[name], key.endswith("_dir"))
    for stage in config.get(STAGES, {}).values():
        anchor_paths(stage)
