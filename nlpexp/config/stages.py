"""Stages: runs that a run starts from, which its own config describes.

`stages.NAME` holds overrides, and `stage:NAME` as `model.name`, `init_from` or `teacher` asks for that run. Once
composed, a config has the whole configs of the stages that it asks for, and no others.
"""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from nlpexp.config.overrides import key_of, quote
from nlpexp.errors import ConfigError, suggest

STAGES = "stages"
PREFIX = "stage:"
EARLIER_RUNS = ("init_from", "teacher")
INHERITED = ("launcher", "logger", "cache_dir")
"""From the run that asks, unless the stage sets them. So is the seed."""

_REFUSED = ("run_dir", "hydra", "sweep", "dataset.folds")


def stage_in(value: Any) -> str | None:
    return value.removeprefix(PREFIX) if isinstance(value, str) and value.startswith(PREFIX) else None


def asked_for(config: Mapping[str, Any]) -> list[str]:
    named = (config["model"].get("name"), *map(config.get, EARLIER_RUNS))
    return list(dict.fromkeys(filter(None, map(stage_in, named))))


def with_stages_as(config: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Each of these stages that the config asks for gives way to its value."""

    def given(value: Any) -> Any:
        return values.get(stage_in(value) or "", value)

    model = config["model"] | {"name": given(config["model"].get("name"))}
    earlier = {key: given(config[key]) for key in EARLIER_RUNS if key in config}
    return config | {"model": model} | earlier if values else config


def unstaged(key: str) -> str:
    """A dotted key, as the stage that it belongs to has it."""
    return re.sub(rf"^({STAGES}\.[^.]+\.)+", "", key)


def definition_of(name: str, definitions: Any) -> Any:
    if not isinstance(definitions, Mapping) or name not in definitions or not re.fullmatch(r"[\w-]+", name):
        near = suggest(name, definitions) if definitions and isinstance(definitions, Mapping) else ""
        raise ConfigError(
            f"There is no {PREFIX}{name}, or it starts from itself. Define it, as in "
            f"'+{STAGES}.{name}=task=knowledge dataset=medkg_zh'. {near}".strip()
        )
    return definitions[name]


def overrides_of(name: str, definition: Any, seed: Any) -> list[str]:
    """Quoted for Hydra."""
    try:
        items = shlex.split(definition) if isinstance(definition, str) else list(map(str, definition))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{STAGES}.{name} must be overrides, as on a command line or in a list: {error}.") from error
    keys = list(map(key_of, items))
    if refused := [key for key in keys if key.startswith(_REFUSED)]:
        raise ConfigError(f"{STAGES}.{name} sets {refused[0]}, and a stage is one run that nlpexp places. Drop it.")
    if "seed" not in keys:
        items.insert(0, f"seed={seed}")
    return [quote(item, sweep=False) for item in items]
