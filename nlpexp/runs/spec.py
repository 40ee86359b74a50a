"""A run as it travels between processes. Nothing here imports torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nlpexp.runs import nodes
from nlpexp.runs.config import Config, digest, essentials, with_folder
from nlpexp.runs.defaults import Defaults, located
from nlpexp.runs.hydra_keys import Ambience


@dataclass(frozen=True)
class RunSpec:
    """A resolved config, and the defaults that it was composed with. `Experiment.of` makes its objects."""

    config: Config
    defaults: Defaults = field(default_factory=Defaults.today)
    chosen: tuple[str, ...] = ()
    """The keys that the user set, on the command line or in their own YAML files."""
    ambience: Ambience = field(default_factory=Ambience)

    @property
    def folder(self) -> Path:
        return Path(self.config["run_dir"])

    @property
    def essentials(self) -> dict[str, Any]:
        return essentials(self.config)

    @property
    def is_many_folds(self) -> bool:
        return self.config["dataset"].get("folds") is not None and self.config["dataset"].get("fold") is None

    @property
    def identity(self) -> str:
        return digest(self.essentials)

    def moved_to(self, folder: Path) -> "RunSpec":
        return replace(self, config=with_folder(self.config, folder) | {"run_dir": str(folder)})

    def target(self, name: str) -> str:
        return located(str(self.config[name].get("_target_")))

    def build(self, name: str) -> Any:
        """One node, for a layer above that needs no other."""
        nodes.validate(self.config, [name])
        return nodes.build(self.config, name)
