"""Checks config nodes against their constructors' signatures, then builds them."""

import difflib
import inspect
import math
import re
import typing
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import get_object, instantiate
from pydantic import NonNegativeInt, PositiveInt, TypeAdapter, ValidationError

from nlpexp.config import migration
from nlpexp.config.compose import Config
from nlpexp.config.defaults import located
from nlpexp.config.stages import STAGES
from nlpexp.errors import ConfigError, UserError, suggest

NODES = ("task", "model", "adapter", "dataset", "launcher", "trainer", "optimizer", "scheduler", "logger", "export")
LARGEST = 2**64 - 1  # of a seed, and far beyond any count
SCALARS: dict[str, Any] = {
    migration.KEY: PositiveInt | None,
    "seed": NonNegativeInt,
    "run_dir": str,
    "cache_dir": str | None,
    "keep_defaults": bool | None,
    "init_from": str | None,
    "teacher": str | None,
    "baselines": bool | None,
    "metrics": list[str | dict[str, Any]],
}


def own_keys(config: Config) -> list[str]:
    """The user's, which nlpexp stores and does not read."""
    return [key for key in config if key not in (*NODES, *SCALARS, "sweep", STAGES)]


def validate(config: Config, nodes: Iterable[str] = NODES) -> None:
    """Raise one ConfigError that lists every unknown key and every value of the wrong kind."""
    known = [*NODES, *SCALARS, "sweep"]
    slips = [key for key in own_keys(config) if difflib.get_close_matches(key, known, 1, 0.84)]
    problems = [f"There is no key {key}. {suggest(key, known)}" for key in slips]
    problems += [problem for key, kind in SCALARS.items() if (problem := value_problem(key, config.get(key), kind))]
    targets = {}
    for name in nodes:
        node = config.get(name)
        if not isinstance(node, dict) or "_target_" not in node:
            problems.append(f"{name} needs a _target_, the class to build.")
            continue
        try:
            targets[name] = get_object(located(str(node["_target_"])))
        except (ImportError, ValueError) as error:
            problems.append(f"{name}._target_: {str(error).splitlines()[0]} Is its module on PYTHONPATH?")
            continue
        arguments = {key: value for key, value in node.items() if key != "_target_"}
        if name == "dataset":
            arguments, others = split_dataset(targets[name], arguments)
            problems += _side_file_problems(targets.get("task"), targets[name], others)
        problems += argument_problems(targets[name], arguments, f"{name}.")
    if problems:
        raise ConfigError("\n".join(problems))


def split_dataset(source: Callable[..., Any], node: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The source's own keys, and the others, which name the task's side files."""
    taken = {"_target_", *inspect.signature(source).parameters}
    return {k: v for k, v in node.items() if k in taken}, {k: v for k, v in node.items() if k not in taken}


def _side_file_problems(task: Any, source: Callable[..., Any], keys: dict[str, Any]) -> Iterator[str]:
    side_files = getattr(task, "side_files", ())
    known = [f"dataset.{name}" for name in (*inspect.signature(source).parameters, *side_files)]
    for key, value in keys.items() if task else ():
        if key not in side_files and value is not None:  # a data set's file may list another task's keys, unset
            yield f"task={getattr(task, 'name', '')} has no use for dataset.{key}. {suggest(f'dataset.{key}', known)}"
        elif problem := value_problem(f"dataset.{key}", value, str | list[str] | None):
            yield problem


def argument_problems(target: Callable[..., Any], arguments: dict[str, Any], prefix: str) -> list[str]:
    parameters = inspect.signature(target).parameters
    is_dataclass = hasattr(target, "__dataclass_fields__")
    hints = typing.get_type_hints(
        target.__init__ if inspect.isclass(target) and not is_dataclass else target, include_extras=True
    )
    problems = []
    for key, value in arguments.items():
        if key not in parameters:
            problems.append(f"There is no key {prefix}{key}. {suggest(prefix + key, [prefix + p for p in parameters])}")
        elif problem := value_problem(prefix + key, value, hints.get(key, Any)):
            problems.append(problem)
    required = [name for name, parameter in parameters.items() if parameter.default is parameter.empty]
    return problems + [f"{prefix}{name} is not set." for name in required if name not in arguments]


def value_problem(key: str, value: Any, kind: Any) -> str | None:
    if isinstance(value, dict) and "_target_" in value:
        return None
    for number in value if isinstance(value, list) else [value]:
        if isinstance(number, float) and math.isnan(number):
            return f"{key}={value!r} should be a number."
        if isinstance(number, int) and not -LARGEST <= number <= LARGEST:
            return f"{key}={value!r} should be at most {LARGEST}."
    try:
        TypeAdapter(kind).validate_python(value, strict=True)
    except ValidationError as error:
        wishes = dict.fromkeys(
            entry["msg"].removeprefix("Input ").removeprefix("should be ") for entry in error.errors()
        )
        sweeps = isinstance(value, str) and re.search(r",|^(range|choice|glob)\(", value)
        advice = " To run each value, add -m." if sweeps else ""
        return f"{key}={value!r} should be {' or '.join(wishes)}.{advice}"
    return None


def build(config: Config, name: str) -> Any:
    target = located(config[name]["_target_"])
    node = migration.migrated(config[name], get_object(target), migration.version_of(config))
    try:
        return instantiate(_escaped(node) | {"_target_": target}, _convert_="all")
    except InstantiationException as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise


def _escaped(value: Any) -> Any:
    """The config is already resolved, so a `${` that is left in it is text."""
    if isinstance(value, dict):
        return {key: _escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("${", r"\${") if isinstance(value, str) else value
