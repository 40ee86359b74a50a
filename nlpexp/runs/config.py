"""Overrides to a resolved config, by Hydra. Nothing here imports torch, so a mistyped key is answered at once."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from hydra import compose as hydra_compose
from hydra import initialize_config_dir
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nlpexp.data.reads import note_read
from nlpexp.data.trees import flatten
from nlpexp.errors import ConfigError, suggest
from nlpexp.runs.defaults import CONF, located
from nlpexp.runs.origin import Origin
from nlpexp.runs.overrides import key_of, quote

Config = dict[str, Any]

RUNS = "runs"

# These only divide the work or say where it goes. They may change while a run is resumed.
SURROUNDINGS = (
    "run_dir",
    "cache_dir",
    "keep_defaults",
    "launcher",
    "logger",
    "export",
    "metrics",
    "baselines",
    "sweep",
)
INCIDENTAL = (
    *SURROUNDINGS,
    "model.padding_free",
    "model.fast_paths",
    "task.feature_cache_gb",
    "trainer.max_tokens",
    "trainer.gradient_checkpointing",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
)
SETTLED_BY = {
    # Whoever says how dev is to be used wants it used, however small it is.
    "select": ("trainer.select", "trainer.eval_every", "trainer.metric", "trainer.patience"),
    "lr": ("optimizer.lr", "rates."),
}


@dataclass
class Composed:
    config: Config
    sweep_dir: str | None
    is_named: bool
    """The user chose its folder."""
    chosen: tuple[str, ...]
    """The keys that the user set."""


def groups() -> dict[str, list[str]]:
    return {f.name: sorted(file.stem for file in f.glob("*.yaml")) for f in sorted(CONF.iterdir()) if f.is_dir()}


def compose(overrides: Sequence[str], config_dirs: Sequence[str] = ()) -> Config:
    """The config of one run under today's defaults, as plain data."""
    return compose_quoted([quote(override, sweep=False) for override in overrides], config_dirs).config


def compose_quoted(overrides: Sequence[str], config_dirs: Sequence[str] = (), conf: Path = CONF) -> Composed:
    """Where `conf` is not today's, today's files still supply the options that it lacks."""
    for folder in config_dirs:
        if not Path(folder).is_dir():
            raise ConfigError(f"--config-dir {folder}: there is no such folder.")
        note_read(Path(folder).rglob("*.yaml"))
    folders = [*config_dirs] if conf == CONF else [*config_dirs, str(CONF)]
    search = ",".join(quote(f"run_dir=file://{Path(folder).resolve()}", sweep=False)[8:] for folder in folders)
    overrides = [*overrides, f"hydra.searchpath=[{search}]"] if search else list(overrides)
    try:
        # The run's task decides which keys there are, so a typed init_from is read before those are applied.
        is_typed = "init_from" in map(key_of, overrides)
        first = ("init_from", "hydra.searchpath", *groups())
        composed = _compose([item for item in overrides if not is_typed or key_of(item) in first], conf)
        if start := composed.get("init_from") and Origin.read(Path(str(composed.init_from))):
            set_already = [*map(key_of, overrides), *_own_keys(config_dirs, composed.hydra.runtime.choices)]
            overrides = [*start.groups(set_already), *overrides]
        if start or is_typed:
            composed = _compose(overrides, conf)
        hydra = composed.hydra
        config: Config = {str(key): _resolved(composed[key]) for key in composed if key != "hydra"}
        choices, sweep_dir, run_dir = dict(hydra.runtime.choices), hydra.sweep.dir, hydra.run.dir
    except (HydraException, OmegaConfBaseException) as error:
        raise _explain(error, overrides) from error
    for table in ("rates", "lora_targets"):  # defaults that other keys have read by now
        config.pop(table, None)
    wanted = config["dataset"].get("task")
    if wanted and wanted != choices["task"] and choices["task"] in groups()["task"]:
        raise ConfigError(
            f"dataset={choices['dataset']} is for task={wanted}, not {choices['task']}. Add task={wanted}."
        )
    typed = [key_of(item) for item in overrides if item.partition("=")[2] not in ("", "null")]
    chosen = tuple(dict.fromkeys([*typed, *_own_keys(config_dirs, choices)]))
    _yield_to_choices(config, chosen)
    if start:
        start.pass_on(config, set_already)
    named = config.get("run_dir") or run_dir
    config["run_dir"] = named or f"{RUNS}/{run_name(config, choices)}"
    return Composed(config, sweep_dir, bool(named), chosen)


def _yield_to_choices(config: Config, chosen: Sequence[str]) -> None:
    """What the user set is not derived. The config itself says so, since a value alone does not show who set it."""
    if isinstance(derived := config["trainer"].get("derive"), list):
        config["trainer"]["derive"] = [
            key
            for key in derived
            if not any(own.startswith(SETTLED_BY.get(str(key), f"trainer.{key}")) for own in chosen)
        ]
    if config["dataset"].get("folds") and "select" in (config["trainer"].get("derive") or ()):
        config["trainer"]["select"] = "last"  # a fold that chose the checkpoint would flatter its own score
    wants_dev = {"dataset.dev_share", "dataset.dev_seed"} & set(chosen) and "dataset.least_dev" not in chosen
    if wants_dev and "least_dev" in config["dataset"]:
        config["dataset"]["least_dev"] = None


def _own_keys(config_dirs: Sequence[str], choices: Mapping[str, Any]) -> Iterator[str]:
    """Those that are set in the user's files that were chosen."""
    for folder, (group, option) in product(config_dirs, choices.items()):
        if (file := Path(folder, group, f"{option}.yaml")).is_file():
            text = file.read_text(encoding="utf-8")
            package = next(iter(re.findall(r"(?m)^# *@package +(\S+)", text)), group.replace("/", "."))
            prefix = "" if package == "_global_" else f"{package}."
            tree = yaml.safe_load(text)
            leaves = flatten(tree, prefix=prefix) if isinstance(tree, dict) else ()
            yield from (key for key, value in leaves if value is not None)


def _resolved(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True) if OmegaConf.is_config(node) else node


def _compose(overrides: Sequence[str], conf: Path = CONF) -> DictConfig:
    with initialize_config_dir(str(conf), version_base="1.3"):
        return hydra_compose("train", list(overrides), return_hydra_config=True)


def _explain(error: Exception, overrides: Sequence[str]) -> ConfigError:
    text = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).partition("/")
        other = " For any other model, use model.name=<hub id or folder>." if group == "model" else ""
        return ConfigError(f"There is no {group}={name}. {suggest(name, error.options)}{other}")
    if match := re.search(r"Could not override '([^']+)'", text):
        known = _compose([item for item in overrides if key_of(item) in (*groups(), "hydra.searchpath")])
        tree: Any = OmegaConf.to_container(known)
        del tree["hydra"]
        keys = {key for key, _ in flatten(tree)} | set(groups())
        if match[1] not in keys:
            section = match[1].partition(".")[0]
            near = suggest(match[1], {key for key in keys if key.startswith(f"{section}.")} or keys)
            return ConfigError(f"There is no key {match[1]} in this config. {near}")
    cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ and str(error.__cause__) else ""
    return ConfigError(f"The config cannot be composed: {text.splitlines()[0]}{cause}")


def essentials(config: Config) -> dict[str, Any]:
    """The settings that decide the result, by dotted key. Unset ones are left out: a new optional key is no change."""
    return {
        key: float(value) if type(value) is int and abs(value) < 2**53 else value
        for key, value in flatten(config)
        if value not in (None, []) and not any(key == name or key.startswith(f"{name}.") for name in INCIDENTAL)
    }


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Between two `essentials`. A class that has moved is the same class."""

    def plain(key: str, value: Any) -> Any:
        if key.endswith("._target_") and isinstance(value, str):
            return located(value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    pairs = {key: (plain(key, old.get(key)), plain(key, new.get(key))) for key in sorted(old.keys() | new.keys())}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def slug(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", text).strip("-.")[:40]


def run_name(config: Config, choices: dict[str, str]) -> str:
    data = choices.get("dataset", "")
    if data in ("files", "hub"):
        data = Path(str(config["dataset"].get("name") or config["dataset"].get("train") or "")).stem
    parts = [choices["task"], data.removeprefix(f"{choices['task']}_"), Path(str(config["model"].get("name"))).name]
    parts += [choices.get("adapter", ""), f"s{config['seed']}", digest(essentials(config))[:8]]
    return "-".join(part for part in map(slug, parts) if part)
