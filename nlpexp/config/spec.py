"""A run as it travels between processes. Nothing here imports torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from nlpexp.config import editions, nodes
from nlpexp.config.compose import Config, digest, essentials, with_folder
from nlpexp.config.defaults import Defaults, located
from nlpexp.config.hydra_keys import Ambience
from nlpexp.config.stages import EARLIER_RUNS, STAGES, stage_in, with_stages_as


@dataclass(frozen=True)
class RunSpec:
    """A resolved config, and the defaults that it was composed with. `Experiment.of` makes its objects."""

    config: Config
    defaults: Defaults = field(default_factory=Defaults.today)
    chosen: tuple[str, ...] = ()
    """The keys that the user set, on the command line or in their own YAML files."""
    ambience: Ambience = field(default_factory=Ambience)
    pause_at: float | None = None
    """The share of its updates after which it scores dev, saves and ends for now. That changes no result."""

    @property
    def folder(self) -> Path:
        return Path(self.config["run_dir"])

    @property
    def essentials(self) -> dict[str, Any]:
        return essentials(self.config)

    @property
    def folds(self) -> int | None:
        return self.config["dataset"].get("folds")

    @property
    def fold(self) -> int | None:
        return self.config["dataset"].get("fold")

    @property
    def is_many_folds(self) -> bool:
        return self.folds is not None and self.fold is None

    @property
    def names_test(self) -> bool:
        return bool(self.config["dataset"].get("test"))

    @property
    def has_usual_least_dev(self) -> bool:
        """Its data set has that key, and the user left it alone."""
        return "least_dev" in self.config["dataset"] and "dataset.least_dev" not in self.chosen

    @property
    def model_stage(self) -> str | None:
        """The stage that `model.name` asks for."""
        return stage_in(self.config["model"]["name"])

    @property
    def identity(self) -> str:
        return digest(self.essentials)

    @property
    def stages(self) -> dict[str, "RunSpec"]:
        """The runs that it starts from. They lie beside it, named by their settings, so that sweeps share them."""
        home = self.folder.parent if self.folder.parent.name == STAGES else self.folder.parent / STAGES
        found = {}
        for name, config in self.config.get(STAGES, {}).items():
            prefix = f"{STAGES}.{name}."
            chosen = tuple(key.removeprefix(prefix) for key in self.chosen if key.startswith(prefix))
            stage = replace(self, config=config, chosen=chosen)
            found[name] = stage.moved_to(editions.newest(home / f"{name}-s{config['seed']}-{stage.identity[:8]}"))
        return found

    @property
    def is_finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def moved_to(self, folder: Path) -> "RunSpec":
        filled = with_folder({key: value for key, value in self.config.items() if key != STAGES}, folder)
        return replace(self, config=self.config | filled | {"run_dir": str(folder)})

    def before_stage(self, name: str, base_model: str) -> "RunSpec":
        """As it can be checked before that stage has run: on the stage's base model, and without its weights."""
        config = self.config | {key: None for key in EARLIER_RUNS if stage_in(self.config.get(key)) == name}
        return replace(self, config=with_stages_as(config, {name: base_model}))

    def target(self, name: str) -> str:
        return located(str(self.config[name].get("_target_")))

    def build(self, name: str) -> Any:
        """One node, for a layer above that needs no other."""
        nodes.validate(self.config, [name])
        return nodes.build(self.config, name)
