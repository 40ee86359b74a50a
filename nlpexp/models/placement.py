"""A model's weights on their way to a device: read from the checkpoint, and narrowed to the type of the products."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.pytorch_utils import Conv1D

from nlpexp.models.lazy_weights import Stored
from nlpexp.models.memory import needing_memory, release

SMALLER = "Use a smaller model, model.load_in_bits, or launcher=fsdp on more GPUs."


def _retype(root: nn.Module, type_of: Callable[[nn.Module, str, Tensor], torch.dtype | None]) -> None:
    """Bring into memory, in that type, each weight for which there is one. Weights that are tied and alike stay so."""
    done: dict[tuple[Tensor, torch.dtype], Tensor] = {}
    for module in root.modules():
        for table in (module._parameters, module._buffers):
            for name, old in table.items():
                if old is None or (dtype := type_of(module, name, old)) is None:
                    continue
                if (isinstance(old, Stored) or old.dtype != dtype) and (old, dtype) not in done:
                    new = old.detach().to(dtype, copy=True)
                    done[old, dtype] = nn.Parameter(new, old.requires_grad) if table is module._parameters else new
                table[name] = done.get((old, dtype), old)  # type: ignore[assignment]


def read_all_but_layers(model: nn.Module) -> None:
    """The layers' matrices are most of a model, and nothing else refers to them."""
    layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
    left = {weight for layer in layers for weight in layer.parameters() if weight.dim() > 1}
    _retype(model, lambda _, __, x: x.dtype if isinstance(x, Stored) and x not in left else None)


def cast_weights(root: nn.Module, dtype: torch.dtype) -> None:
    """Read what is still stored. Frozen matrices take `dtype`, to which autocast would convert them in every pass."""

    def type_of(module: nn.Module, name: str, x: Tensor) -> torch.dtype | None:
        is_matrix = name == "weight" and isinstance(module, nn.Linear | Conv1D)
        if is_matrix and type(x) in (nn.Parameter, Stored) and x.is_floating_point() and not x.requires_grad:
            return None if hasattr(x, "ds_id") else dtype  # ZeRO 3 has taken it already
        return x.dtype if isinstance(x, Stored) else None

    _retype(root, type_of)
    quantized: Any
    for quantized in (module for module in root.modules() if type(module).__name__ == "Linear4bit"):
        quantized.compute_dtype, quantized.compute_type_is_set = dtype, True


def room_for_weights(advice: str = SMALLER) -> AbstractContextManager[None]:
    return needing_memory("for the model's weights", advice)


@contextmanager
def visiting(module: nn.Module, device: torch.device) -> Iterator[None]:
    """It goes back afterwards, so that what is added to it starts from the same numbers on any device."""
    home = next(module.parameters()).device
    with room_for_weights():
        module.to(device)
    yield
    module.to(home)
    if device != home:
        release()
