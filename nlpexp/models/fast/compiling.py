"""`trainer.compile`: torch.compile on the layers, which all share one set of kernels for a row of any length."""

from typing import Any

import torch

from nlpexp.errors import ConfigError
from nlpexp.models.backbone import Backbone


def compile_layers(backbone: Backbone) -> None:
    """Attention stays as it is, since its blocks change in number from one row to the next."""
    if not backbone.packed:
        raise ConfigError(f"trainer.compile needs padding-free batches, and {backbone.name} runs padded here. Drop it.")
    if backbone.workplace.type == "cpu":
        _require_compiler()
    layers: list[Any] = backbone.sharding_units()[len(backbone.lower.layers) if backbone.lower else 0 :]
    # Each pass hooks into the last layer anew, which would compile it anew.
    for layer in layers[:-1] if backbone.last_layer else layers:
        layer.forward = torch.compile(layer.forward, dynamic=True)


def _require_compiler() -> None:
    from torch._inductor import cpp_builder, exc

    try:
        cpp_builder.get_cpp_compiler()
    except exc.InvalidCxxCompiler as error:
        raise ConfigError("trainer.compile needs a C++ compiler on a CPU. Install g++, set CXX, or drop it.") from error
