"""Overrides to a resolved config, by Hydra. Nothing here imports torch, so a mistyped key is answered at once."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from nlpexp.config import editions, migration, stages
from nlpexp.config.defaults import CONF, located
from nlpexp.config.files import PRIMARY, ConfigFiles, Files, isolated_hydra
from nlpexp.config.hydra_keys import Ambience, anchor_paths, require_obeyed
from nlpexp.config.origin import Origin
from nlpexp.config.other_names import task_for
from nlpexp.config.overrides import key_of, quote
from nlpexp.config.stages import STAGES
from nlpexp.config.trees import flatten
from nlpexp.errors import ConfigError, suggest

Config = dict[str, Any]

RUNS = "runs"
AUTO = "auto"
OWN_FOLDER = "<the run's folder>"
ADDABLE = ("hydra", "optimizer", "scheduler", STAGES)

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
    "config_version",
    "model.padding_free",
    "model.fast_paths",
    "task.feature_cache_gb",
    "trainer.max_tokens",
    "trainer.deterministic",
    "trainer.compile",
    "trainer.gradient_checkpointing",
    "trainer.layer_cache_gb",
    "trainer.checkpoint_every",
    "trainer.checkpoint_minutes",
)
DERIVED_UNLESS_SET = {
    # Whoever says how dev is to be used wants it used, however small it is.
    "select": ("trainer.select", "trainer.eval_every", "trainer.metric", "trainer.patience"),
    "lr": ("optimizer.lr", "rates."),
    "layers": ("adapter.layers",),
}


@dataclass
class Composed:
    config: Config
    sweep_dir: str | None
    sweep_subdir: str
    is_named: bool
    """The user chose its folder."""
    chosen: tuple[str, ...]
    """The keys that the user set."""
    whole: DictConfig
    """As Hydra composed it, with the `hydra` node."""
    overrides: list[str]
    """With the groups that `init_from` and `teacher` add."""
    ambience: Ambience

    @property
    def is_multirun(self) -> bool:
        return self.whole.hydra.mode == RunMode.MULTIRUN


def groups() -> dict[str, list[str]]:
    return {f.name: sorted(file.stem for file in f.glob("*.yaml")) for f in sorted(CONF.iterdir()) if f.is_dir()}


def compose(overrides: Sequence[str], config_dirs: Files = ()) -> Config:
    """The config of one run under today's defaults, as plain data."""
    return compose_quoted([quote(override, sweep=False) for override in overrides], config_dirs).config


def compose_quoted(
    overrides: Sequence[str], config_dirs: Files = (), conf: Path = CONF, job: int | None = None, outer: Any = None
) -> Composed:
    """`job` is its number in a sweep. A stage gets the `outer` run's other definitions of stages."""
    files, overrides = ConfigFiles.of(config_dirs), list(overrides)

    def stage(name: str, defined: Any, seed: Any) -> tuple[Config, tuple[str, ...]]:
        definitions = defined or outer
        if isinstance(definition := stages.definition_of(name, definitions), dict) and "trainer" in definition:
            return definition, stages.INHERITED  # from a run's config.yaml
        others = {key: value for key, value in definitions.items() if key != name}
        listed = stages.overrides_of(name, definition, seed)
        try:
            composed = compose_quoted(listed, replace(files, name=PRIMARY), conf, outer=others)
        except ConfigError as error:
            raise ConfigError(f"{STAGES}.{name}: {error}") from error
        return composed.config, composed.chosen

    def origins(whole: DictConfig) -> Iterator[Origin]:
        """Where both have a say, the first wins."""
        kinds = {"init_from": (Origin.of, Origin.read), "teacher": (Origin.of_teacher, Origin.read_teacher)}
        for key, (of_stage, read) in kinds.items():
            if name := stages.stage_in(whole.get(key)):
                yield of_stage(stage(name, _resolved(whole.get(STAGES)), whole.seed)[0])
            elif whole.get(key):
                yield read(Path(str(whole[key])))

    with isolated_hydra():
        try:
            # The run's task decides which keys there are, so a typed earlier run is read before those are applied.
            is_typed = bool({*stages.EARLIER_RUNS} & {*map(key_of, overrides)})
            early = [item for item in overrides if re.fullmatch(rf"[^./]+|hydra.searchpath|{STAGES}\..+", key_of(item))]
            whole = _compose(early if is_typed else overrides, files, conf)
            starts = list(origins(whole))
            set_already = [*map(key_of, overrides), *files.own_keys(whole.hydra.runtime.choices)] if starts else []
            for start in starts:
                overrides = [*start.groups([*set_already, *map(key_of, overrides)]), *overrides]
            if _means_own_files(whole, overrides, files):
                overrides = ["dataset=files", *overrides]
                whole = _compose(overrides, files, conf)
            elif starts or is_typed:
                whole = _compose(overrides, files, conf)
            hydra = whole.hydra
            with open_dict(hydra):
                hydra.runtime.choices.update(files.recorded_choices())
            hydra.runtime.output_dir = OWN_FOLDER
            if job is not None:
                hydra.job.num, hydra.job.id = job, str(job)
            HydraConfig.instance().cfg = whole  # type: ignore[assignment]
            with (ambience := Ambience.of(hydra)).applied():
                config: Config = {str(key): _resolved(whole[key]) for key in whole if key != "hydra"}
                choices, sweep_dir, run_dir = dict(hydra.runtime.choices), hydra.sweep.dir, hydra.run.dir
                subdir = "" if job is None else str(hydra.sweep.subdir)
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise _explain(error, overrides, files) from error
    for node in (node for node in ("task", "model", "dataset", "trainer") if not isinstance(config.get(node), dict)):
        raise ConfigError(f"The config has no {node}. A file of --config-name starts with `defaults: [train, _self_]`.")
    for table in ("rates", "lora_targets"):  # defaults that other keys have read by now
        config.pop(table, None)
    wanted, task = config["dataset"].get("task"), choices.setdefault("task", "")
    if wanted and wanted != task and task in groups()["task"]:
        raise ConfigError(f"dataset={choices['dataset']} is for task={wanted}, not {task}. Add task={wanted}.")
    typed = _keys_set_by(overrides)
    chosen = tuple(dict.fromkeys([*typed, *files.own_keys(choices)]))
    require_obeyed(chosen)
    # A key of the user's own has had its effect once another has read it.
    read = {key for node in ("task", "model", "dataset", "trainer") for key in _references(whole[node])}
    chosen = tuple(key for key in chosen if "." in key or key not in read - {"seed", "lora_targets", *SURROUNDINGS})
    _yield_to_choices(config, [*chosen, *_keys_set_by(files.recorded_overrides())])
    for start in reversed(starts):
        start.pass_on(config, set_already)
    if config["model"].get("name") != AUTO:
        config["model"].pop("candidates", None)
    definitions = config.pop(STAGES, None)
    for name in stages.asked_for(config):
        composed_stage, set_there = stage(name, definitions, config["seed"])
        passed = (key for key in stages.INHERITED if not any(item.startswith(key) for item in set_there))
        config.setdefault(STAGES, {})[name] = composed_stage | {key: config.get(key) for key in passed}
        chosen += tuple(f"{STAGES}.{name}.{key}" for key in set_there)
    named = _named_folder(config.get("run_dir"), run_dir, typed)
    config["run_dir"] = named or editions.newest(Path(RUNS, run_name(config, choices))).as_posix()
    if hydra.job.chdir:
        anchor_paths(config)
    return Composed(config, sweep_dir, subdir, bool(named), chosen, whole, overrides, ambience)


def _means_own_files(whole: DictConfig, overrides: Sequence[str], files: ConfigFiles) -> bool:
    """A train file in place of the task's sample should not be scored on the sample's dev and test."""
    typed = set(map(key_of, overrides))
    is_sample = str(whole.hydra.runtime.choices.get("dataset")).endswith("_sample") and "dataset" not in typed
    keys = typed | set(files.own_keys(whole.hydra.runtime.choices))
    needs_no_rows = bool({"task.classes", "task.lexicon", "teacher"} & keys)
    is_own = "dataset.train" in keys or ("dataset.unlabelled" in keys and needs_no_rows)
    return is_sample and is_own and whole.get(migration.KEY, 1) > 1


def _named_folder(ours: str | None, hydras: str | None, typed: Sequence[str]) -> str | None:
    """What is typed wins over a file."""
    if ours and hydras and ours != hydras and {"run_dir", "hydra.run.dir"} <= set(typed):
        raise ConfigError("run_dir and hydra.run.dir name two folders for one run. Drop one.")
    return hydras if hydras and "hydra.run.dir" in typed else ours or hydras


def hydra_node(composed: Composed, folder: Path, *, resolve: bool) -> Config:
    """As plain data, without the texts of its help."""
    with isolated_hydra():
        HydraConfig.instance().cfg = composed.whole  # type: ignore[assignment]
        try:
            node: Any = {
                str(key): OmegaConf.to_container(value, resolve=resolve, enum_to_str=True)
                if OmegaConf.is_config(value)
                else value
                for key, value in composed.whole.hydra.items()
                if key not in ("help", "hydra_help")
            }
        except OmegaConfBaseException as error:
            raise ConfigError(f"The hydra node cannot be resolved: {str(error).splitlines()[0]}") from error
    node["mode"], node["run"]["dir"] = node["mode"] and node["mode"].name, node["run"]["dir"] or str(folder)
    return with_folder(node, folder)


def with_folder(value: Any, folder: Path) -> Any:
    """Fills in `${hydra:runtime.output_dir}`, which is known only after the config is."""
    if isinstance(value, dict):
        return {key: with_folder(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [with_folder(item, folder) for item in value]
    return value.replace(OWN_FOLDER, str(folder.absolute())) if isinstance(value, str) else value


def _keys_set_by(overrides: Sequence[str]) -> list[str]:
    """null leaves a key open, but of `adapter.layers` it asks for all."""
    given = ((key_of(item), item.partition("=")[2]) for item in overrides)
    return [key for key, value in given if value not in ("", "null") or key == "adapter.layers"]


def _yield_to_choices(config: Config, chosen: Sequence[str]) -> None:
    """What the user set is not derived. The config itself says so, since a value alone does not show who set it."""
    if isinstance(derived := config["trainer"].get("derive"), list):
        config["trainer"]["derive"] = [
            key
            for key in derived
            if not any(typed.startswith(DERIVED_UNLESS_SET.get(str(key), f"trainer.{key}")) for typed in chosen)
        ]
    if config["dataset"].get("folds") and "select" in (config["trainer"].get("derive") or ()):
        config["trainer"]["select"] = "last"  # a fold that chose the checkpoint would flatter its own score
    wants_dev = {"dataset.dev_share", "dataset.dev_seed"} & set(chosen) and "dataset.least_dev" not in chosen
    if wants_dev and "least_dev" in config["dataset"]:
        config["dataset"]["least_dev"] = None


def _references(node: DictConfig) -> list[str]:
    return re.findall(r"\$\{(\w+)\}", str(OmegaConf.to_container(node)))


def _resolved(node: Any) -> Any:
    return OmegaConf.to_container(node, resolve=True, throw_on_missing=True) if OmegaConf.is_config(node) else node


def _compose(overrides: Sequence[str], files: ConfigFiles, conf: Path = CONF) -> DictConfig:
    files.primary  # noqa: B018 (it refuses a missing one)
    return files.loader(conf).load_configuration(files.name, list(overrides), RunMode.RUN)


def _explain(error: Exception, overrides: Sequence[str], files: ConfigFiles) -> ConfigError:
    text = str(error).strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).partition("/")
        other = " For any other model, use model.name=<hub id or folder>." if group == "model" else ""
        if "," in name:
            return ConfigError(f"{group}={name} is several choices. To run each, add -m.")
        group, name = str(error.missing_cfg_file).rsplit("/", 1) if group == "hydra" else (group, name)
        if group.startswith("hydra/"):
            other += " Is its plugin installed?"
        if group == "task" and (task := task_for(name)):
            return ConfigError(f"There is no task={name}. That job is done by task={task}.")
        return ConfigError(f"There is no {group}={name}. {suggest(name, error.options)}{other}")
    if match := re.search(r"Could not override '([^']+)'", text):
        known = _compose([item for item in overrides if key_of(item) in (*groups(), "hydra.searchpath")], files)
        tree: Any = OmegaConf.to_container(known)
        if not match[1].startswith("hydra"):
            del tree["hydra"]
        keys = {key for key, _ in flatten(tree)} | set(groups())
        if match[1] not in keys:
            section = match[1].partition(".")[0]
            near = suggest(match[1], {key for key in keys if key.startswith(f"{section}.")} or keys)
            adding = f" To add a key, write +{match[1]}=." if section not in tree or section in ADDABLE else ""
            return ConfigError(f"There is no key {match[1]} in this config. {near}{adding}")
    cause = f" ({str(error.__cause__).splitlines()[0]})" if error.__cause__ and str(error.__cause__) else ""
    return ConfigError(f"The config cannot be composed: {text.splitlines()[0]}{cause}")


def essentials(config: Config) -> dict[str, Any]:
    """The settings that decide the result, by dotted key. Unset ones are left out: a new optional key is no change."""
    if table := config.get("model", {}).get("candidates"):  # as one setting, in place of dozens
        config = config | {"model": config["model"] | {"candidates": f"table {digest(repr(table))[:8]}"}}
    return {
        key: float(value) if type(value) is int and abs(value) < 2**53 else value
        for key, value in flatten(config)
        if value not in (None, []) and not any(f"{stages.unstaged(key)}.".startswith(f"{name}.") for name in INCIDENTAL)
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
        data = Path(str(next(filter(None, map(config["dataset"].get, ("name", "train", "unlabelled"))), ""))).stem
    parts = [choices["task"], data.removeprefix(f"{choices['task']}_"), Path(str(config["model"].get("name"))).name]
    parts += [choices.get("adapter", ""), f"s{config['seed']}", digest(essentials(config))[:8]]
    return "-".join(part for part in map(slug, parts) if part)
