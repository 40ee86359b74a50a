"""A model's weights on their way to a device: read from the checkpoint, and narrowed to the type of the products."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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


def _is_matrix(module: nn.Module, name: str, x: Tensor) -> bool:
    """Of a product, and not quantized."""
    is_plain = type(x) in (nn.Parameter, Stored) and x.is_floating_point()
    return name == "weight" and isinstance(module, nn.Linear | Conv1D) and is_plain


def cast_weights(root: nn.Module, dtype: torch.dtype) -> None:
    """Read what is still stored. Frozen matrices take `dtype`, to which autocast would convert them in every pass."""

    def type_of(module: nn.Module, name: str, x: Tensor) -> torch.dtype | None:
        if _is_matrix(module, name, x) and not x.requires_grad:
            return None if hasattr(x, "ds_id") else dtype  # ZeRO 3 has taken it already
        return x.dtype if isinstance(x, Stored) else None

    _retype(root, type_of)
    quantized: Any
    for quantized in (module for module in root.modules() if type(module).__name__ == "Linear4bit"):
        quantized.compute_dtype, quantized.compute_type_is_set = dtype, True


def room_for_weights(advice: str = SMALLER) -> AbstractContextManager[None]:
    return needing_memory("for the model's weights", advice)


@contextmanager
def _copied(modules: Iterable[nn.Module], device: torch.device, dtype: torch.dtype = torch.float32) -> Iterator[None]:
    """While active, these modules' own weights are copies on the device, with the matrices in `dtype`."""
    copies: dict[Tensor, Tensor] = {}
    with ExitStack() as undo:
        for module in modules:
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            for table in tables:
                for name, old in table.items():
                    if old is None or not old.is_cpu:
                        continue
                    if old not in copies:
                        with room_for_weights():
                            new = old.detach().to(device, dtype if _is_matrix(module, name, old) else old.dtype)
                        copies[old] = nn.Parameter(new, old.requires_grad) if table is module._parameters else new
                    undo.callback(table.__setitem__, name, old)
                    table[name] = copies[old]
        yield


@contextmanager
def _copied_for_each_call(layer: nn.Module, device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    with (
        ExitStack() as call,
        layer.register_forward_pre_hook(lambda *_: call.enter_context(_copied(layer.modules(), device, dtype))),
        layer.register_forward_hook(lambda *_: call.close(), always_call=True),
    ):
        yield


@contextmanager
def visiting(
    root: nn.Module, device: torch.device, dtype: torch.dtype = torch.float32, *, by_layers: bool = False
) -> Iterator[None]:
    """For passes before training. The host keeps its weights, so what is added starts alike on any device.

    The layers' matrices go there in `dtype`, for passes under autocast. With `by_layers`, only one is there at a time.
    """
    if device.type == "cpu":
        yield
        return
    layers = [module for module in root.modules() if isinstance(module, GradientCheckpointingLayer)]
    inside = {module for layer in layers for module in layer.modules()}
    with ExitStack() as stack:
        stack.callback(release)
        stack.enter_context(_copied([module for module in root.modules() if module not in inside], device))
        for layer in layers:
            stack.enter_context(
                _copied_for_each_call(layer, device, dtype) if by_layers else _copied(layer.modules(), device, dtype)
            )
        yield
