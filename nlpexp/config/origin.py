"""The runs that `init_from` and `teacher` name, as far as the config needs them: their settings become defaults."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from nlpexp.config.defaults import Defaults, located
from nlpexp.config.stages import stage_in
from nlpexp.errors import ConfigError, UserError
from nlpexp.io.files import read_json
from nlpexp.io.names import is_hub_id

MODEL_KEYS = ("name", "revision", "tokenizer_name", "config_overrides", "load_in_bits", "layers")
# A student reads its data as its teacher did, and has a model and a head of its own.
READING_KEYS = (
    *("problem", "positive_label", "ignore_labels", "label_separator", "empty_lists", "checks_numbers", "mark_spans"),
    *("scheme", "tag_names", "merge_types", "context"),
)
READY_MADE = {
    "SequenceClassification": "nlpexp.tasks.classification.Classification",
    "TokenClassification": "nlpexp.tasks.tagging.Tagging",
}


def _hub_config(name: Path) -> Path:
    if not is_hub_id(name):
        return name / "config.json"
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    kept = try_to_load_from_cache(name.as_posix(), "config.json")
    return Path(kept if isinstance(kept, str) else hf_hub_download(name.as_posix(), "config.json"))


@dataclass
class Origin:
    classes: dict[str, str]
    """Of some of its nodes. They choose among today's files, and are never imported from here."""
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

    @classmethod
    def read_teacher(cls, name: Path) -> "Origin":
        """What cannot be read here gives no defaults, and is named when the teacher is opened."""
        try:
            if (name / "config.yaml").is_file():
                return cls.of_teacher(yaml.safe_load((name / "config.yaml").read_text(encoding="utf-8")))
            if (name / "nlpexp.json").is_file():
                task = read_json(name / "nlpexp.json")["task"]
                return cls.of_teacher({"task": task["settings"] | {"_target_": task["class"]}})
            architectures = " ".join(read_json(_hub_config(name))["architectures"])
        except (OSError, ValueError, yaml.YAMLError, KeyError, TypeError, AttributeError, UserError):
            return cls({}, {})
        path = next((path for ending, path in READY_MADE.items() if ending in architectures), None)
        return cls({"task": path} if path else {}, {})

    @classmethod
    def of_teacher(cls, config: dict[str, Any]) -> "Origin":
        """Its task, and its data."""
        settings = {"task": {key: value for key, value in config["task"].items() if key in READING_KEYS}}
        if data := config.get("dataset"):
            settings["dataset"] = {key: data[key] for key in data.keys() - {"_target_", "folds", "fold"}}
        if "_target_" in repr(settings):
            raise ConfigError("The teacher has settings that name a class to build. Use another run.")
        return cls({node: located(config[node]["_target_"]) for node in settings}, settings)

    def _is_left_to_it(self, node: str, chosen: Collection[str]) -> bool:
        replacing = {"model": {"model", "model.name"}, "dataset": {"dataset", "dataset.train", "dataset.name"}}
        return replacing.get(node, set()).isdisjoint(chosen)

    def groups(self, chosen: Collection[str]) -> list[str]:
        return [
            f"{node}={Path(name).stem}"
            for node, path in self.classes.items()
            for name, text in Defaults.today().files.items()
            if node not in chosen and self._is_left_to_it(node, chosen)
            if name.startswith(f"{node}/") and f"_target_: {path}\n" in text
        ]

    def pass_on(self, config: dict[str, Any], chosen: Collection[str]) -> None:
        for node, settings in self.settings.items():
            if not self._is_left_to_it(node, chosen):
                continue
            if node == "model" or located(str(config[node].get("_target_"))) == self.classes[node]:
                for key in settings.keys() & config[node].keys():
                    if not any(f"{typed}.".startswith(f"{node}.{key}.") for typed in chosen):
                        config[node][key] = settings[key]
