"""The run that `init_from` names, as far as the config needs it: its task, model and adapter become the defaults."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nlpexp.config.defaults import Defaults, located
from nlpexp.config.stages import stage_in
from nlpexp.errors import ConfigError
from nlpexp.io.files import read_json

MODEL_KEYS = ("name", "revision", "tokenizer_name", "config_overrides", "load_in_bits")


@dataclass
class Origin:
    classes: dict[str, str]
    """Of its task and its adapter. They choose among today's files, and are never imported from here."""
    settings: dict[str, dict[str, Any]]

    @classmethod
    def read(cls, run: Path) -> "Origin":
        if not all((run / name).is_file() for name in ("config.yaml", "model/nlpexp.json")):
            raise ConfigError(
                f"init_from={run} is not the folder of a finished run. Name one; an export goes into model.name."
            )
        manifest = read_json(run / "model" / "nlpexp.json")
        try:
            model, base = yaml.safe_load((run / "config.yaml").read_text(encoding="utf-8"))["model"], manifest["base"]
            model |= {"revision": base["revision"]} | ({} if base.get("is_run") else {"name": base["name"]})
            if stage_in(model["name"]):  # that name means nothing outside its own config
                model["name"] = str(run / "model" / "parent")
            settings = {node: dict(manifest[node]["settings"]) for node in ("task", "adapter")}
            classes = {node: located(manifest[node]["class"]) for node in settings}
            settings["model"] = {key: model.get(key) for key in MODEL_KEYS if key in model}
        except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
            raise ConfigError(f"init_from={run} is damaged: {error!r}. Copy the folder again.") from error
        if "_target_" in repr(settings):  # a run folder may be anyone's, and must not choose code to run
            raise ConfigError(f"init_from={run} has settings that name a class to build. Use another run.")
        return cls(classes, settings)

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Origin":
        """A stage, which may not have run yet."""
        settings = {node: dict(config[node]) for node in ("task", "adapter")}
        classes = {node: located(values.pop("_target_")) for node, values in settings.items()}
        return cls(classes, settings | {"model": {key: config["model"].get(key) for key in MODEL_KEYS}})

    def groups(self, chosen: Collection[str]) -> list[str]:
        return [
            f"{node}={Path(name).stem}"
            for node, path in self.classes.items()
            for name, text in Defaults.today().files.items()
            if node not in chosen and name.startswith(f"{node}/") and f"_target_: {path}\n" in text
        ]

    def pass_on(self, config: dict[str, Any], chosen: Collection[str]) -> None:
        for node, settings in self.settings.items():
            if node == "model" and {"model", "model.name"} & set(chosen):
                continue
            if node == "model" or located(str(config[node].get("_target_"))) == self.classes[node]:
                for key in settings.keys() & config[node].keys():
                    if not any(f"{typed}.".startswith(f"{node}.{key}.") for typed in chosen):
                        config[node][key] = settings[key]
