"""The user's changes to a checkpoint's config: any key of it, the depth and the dropout."""

import re
from typing import Any

from huggingface_hub.errors import StrictDataclassError

from nlpexp.errors import ConfigError, suggest

_DROPOUT = re.compile(r"dropout|pdrop")
_OTHER_NOISE = re.compile(r"layerdrop|mask_(time|feature)_prob|drop_path")


def adjusted(config: Any, name: str, *, overrides: dict[str, Any], layers: int | None, dropout: float | None) -> Any:
    """The same config, changed in place. `name` is the checkpoint's, for messages."""
    known = config.to_dict()
    for key, value in overrides.items():
        if key not in known:
            raise ConfigError(f"model.config_overrides.{key}: {name} has no such key. {suggest(key, known)}")
        try:
            setattr(config, key, value)
        except StrictDataclassError as error:
            raise ConfigError(f"model.config_overrides.{key}: {' '.join(str(error).split())}") from error
    if layers:
        _keep_layers(config, name, layers)
    try:
        config.validate()
    except StrictDataclassError as error:
        raise ConfigError(f"model.config_overrides: {' '.join(str(error).split())}") from error
    if dropout is not None:
        for key, value in known.items():
            is_noise = _DROPOUT.search(key) or (dropout == 0 and _OTHER_NOISE.search(key))
            if is_noise and type(value) in (int, float):
                setattr(config, key, float(dropout))
    return config


def _keep_layers(config: Any, name: str, layers: int) -> None:
    depth = 0 if config.is_encoder_decoder else getattr(config, "num_hidden_layers", 0)
    if layers > depth:
        raise ConfigError(f"model.layers={layers}, but {name} has a stack of {depth}. Lower or drop it.")
    config.num_hidden_layers = layers
    if kinds := getattr(config, "layer_types", None):
        config.layer_types = kinds[:layers]
