"""Where a command's YAML files are: nlpexp's own, and those of `--config-path`, `--config-dir` and `--config-name`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.singleton import Singleton
from hydra.core.utils import JobRuntime, setup_globals

from nlpexp.config.defaults import CONF
from nlpexp.config.trees import flatten
from nlpexp.errors import ConfigError, suggest
from nlpexp.io.reads import note_read

PRIMARY = "train"
VERSION_BASE = "1.3"

SEARCHED: ContextVar[Sequence[Path]] = ContextVar("searched", default=())
"""The folders that nlpexp's search path plugin adds. Empty for any other Hydra application."""


@contextmanager
def isolated_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, and the program that calls nlpexp may be a Hydra application too."""
    kinds: tuple[type, ...] = (version.VersionBase, JobRuntime, GlobalHydra, HydraConfig)
    before = {kind: Singleton._instances.pop(kind) for kind in kinds if kind in Singleton._instances}
    try:
        version.setbase(VERSION_BASE)
        JobRuntime().set("name", PRIMARY)
        setup_globals()
        yield
    finally:
        for kind in kinds:
            Singleton._instances.pop(kind, None)
        Singleton._instances.update(before)


@dataclass(frozen=True)
class ConfigFiles:
    dirs: Sequence[str] = ()
    path: str | None = None
    """It comes before nlpexp's own folder, and the `dirs` after."""
    name: str = PRIMARY

    @classmethod
    def of(cls, given: "Files") -> "ConfigFiles":
        return given if isinstance(given, cls) else cls(tuple(given))  # type: ignore[arg-type]

    def __post_init__(self) -> None:
        for flag, folder in [("--config-path", self.path), *(("--config-dir", name) for name in self.dirs)]:
            if folder and not Path(folder).is_dir():
                raise ConfigError(f"{flag} {folder}: there is no such folder.")

    def folders(self, conf: Path = CONF) -> list[Path]:
        """Where `conf` is not today's, today's files still supply the options that it lacks."""
        listed: list[str | Path] = [*filter(None, [self.path]), conf, *self.dirs, CONF]
        return list(dict.fromkeys(Path(folder).resolve() for folder in listed))

    @property
    def _own(self) -> list[Path]:
        return [folder for folder in self.folders() if folder != CONF.resolve()]

    @property
    def primary(self) -> Path:
        name = self.name.removesuffix(".yaml")
        if found := next((file for folder in self.folders() if (file := folder / f"{name}.yaml").is_file()), None):
            return found
        known = [file.stem for folder in self.folders() for file in folder.glob("*.yaml")]
        raise ConfigError(
            f"--config-name {self.name}: there is no such file. {suggest(name, known)} "
            "Name its folder with --config-dir."
        )

    @contextmanager
    def searched(self, conf: Path = CONF) -> Iterator[str]:
        """Gives the main folder. Hydra finds the others too while this is active."""
        note_read(file for folder in self._own for file in folder.rglob("*.yaml"))
        main, *others = self.folders(conf)
        token = SEARCHED.set(others)
        try:
            yield str(main)
        finally:
            SEARCHED.reset(token)

    def loader(self, conf: Path = CONF) -> ConfigLoader:
        with self.searched(conf) as main:
            return ConfigLoaderImpl(create_config_search_path(main))

    def own_keys(self, choices: Mapping[str, Any]) -> Iterator[str]:
        """Those that are set in the user's files that were chosen."""
        for folder in self._own:
            for group, option in choices.items():
                yield from _keys(folder / group / f"{option}.yaml", group.replace("/", "."))
        if self.primary.parent != CONF.resolve():
            keys = list(_keys(self.primary, "_global_"))
            yield from () if "trainer._target_" in keys else keys  # a whole config, such as a run's, has chosen already

    def recorded_overrides(self) -> list[str]:
        return self._record("overrides.yaml") or []

    def recorded_choices(self) -> dict[str, Any]:
        return record["hydra"]["runtime"]["choices"] if (record := self._record("hydra.yaml")) else {}

    def _record(self, name: str) -> Any:
        """For `--config-path RUN/.hydra --config-name config`, whose file shows neither overrides nor defaults."""
        file = self.primary.with_name(name)
        is_record = file.is_file() and self.primary.stem == "config"
        return yaml.safe_load(file.read_text(encoding="utf-8")) if is_record else None


Files = ConfigFiles | Sequence[str]
"""Or just the folders of `--config-dir`."""


def _keys(file: Path, package: str) -> Iterator[str]:
    if file.is_file():
        text = file.read_text(encoding="utf-8")
        package = next(iter(re.findall(r"(?m)^# *@package +(\S+)", text)), package)
        tree = yaml.safe_load(text)
        leaves = flatten(tree, prefix="" if package == "_global_" else f"{package}.") if isinstance(tree, dict) else ()
        yield from (key for key, value in leaves if value is not None)
