"""Config nodes that name someone else's optimizer or scheduler, rewritten as nlpexp's wrapper around it."""

from typing import Any

import yaml
from hydra.utils import get_object

from nlpexp.config.compose import Config
from nlpexp.config.spec import RunSpec
from nlpexp.training.optimizers import Optimizer, Schedule

# The node's base class, the wrapper, and the keys that the wrapper reads itself.
WRAPPED: dict[str, tuple[type, str, tuple[str, ...]]] = {
    "optimizer": (Optimizer, "nlpexp.training.foreign.ForeignOptimizer", ("lr", "weight_decay")),
    "scheduler": (Schedule, "nlpexp.training.foreign.ForeignSchedule", ("warmup_ratio", "warmup_steps")),
}
HYDRAS = ("_target_", "_partial_", "_convert_")


def _is_foreign(target: str, base: type) -> bool:
    try:
        found = get_object(target)
    except (ImportError, ValueError):
        return False  # the check of every node names it
    returned = getattr(found, "__annotations__", {}).get("return") if not isinstance(found, type) else found
    return not (isinstance(returned, type) and issubclass(returned, base))


def _is_left_over(spec: RunSpec, name: str, key: str, value: Any) -> bool:
    """`optimizer._target_=…` keeps the other keys of adamw.yaml, which were not meant for it."""
    shipped = (yaml.safe_load(text) for file, text in spec.defaults.files.items() if file.startswith(f"{name}/"))
    return f"{name}.{key}" not in spec.chosen and any(key in values and values[key] == value for values in shipped)


def with_wrappers(spec: RunSpec) -> Config:
    config = dict(spec.config)
    for name, (base, wrapper, own_keys) in WRAPPED.items():
        if not isinstance(node := config.get(name), dict) or "_target_" not in node:
            continue
        config[name] = {key: value for key, value in node.items() if key not in HYDRAS[1:]}  # it is built later anyway
        if _is_foreign(target := spec.target(name), base):
            others = {key: value for key, value in node.items() if key not in (*HYDRAS, *own_keys)}
            options = {key: value for key, value in others.items() if not _is_left_over(spec, name, key, value)}
            kept = {key: node[key] for key in own_keys if key in node}
            config[name] = {"_target_": wrapper, "target": target, "options": options} | kept
    return config
