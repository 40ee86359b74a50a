"""Every module of another library that nlpexp swaps for speed alone. `model.fast_paths=false` keeps the stock ones.

A swap changes a module's class and nothing else, so weights and their names stay. It is first tried beside the
installed library's own module, and left out if it fails or gives other numbers.
"""

import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nlpexp.models.fast.dropout import Dropout
from nlpexp.models.fast.fused_lora import FusedLoRA, is_plain_lora
from nlpexp.models.fast.linear import MIN_WEIGHT, Linear
from nlpexp.models.fast.llama_parts import FAMILIES, LightFeedForward, LightNorm

log = logging.getLogger(__name__)

TOLERANCE = 1e-2  # of the norm, which leaves room for a GPU's TF32 products


@dataclass(frozen=True)
class FastPath:
    name: str
    suits: Callable[[Any], bool]
    faster: type
    """A subclass of the stock module, or a class to put in front of it."""
    width: Callable[[Any], int]
    """Of the module's input."""
    in_adapter: bool = False
    """The module comes with an adapter, and not with the model."""


def _llama(part: str) -> Callable[[Any], bool]:
    return lambda module: type(module).__name__ in [family + part for family in FAMILIES]


FAST_PATHS = (
    FastPath(
        "oneDNN products",
        lambda module: type(module) is nn.Linear and module.weight.numel() >= MIN_WEIGHT,
        Linear,
        lambda module: module.in_features,
    ),
    FastPath("16-bit dropout", lambda module: type(module) is nn.Dropout, Dropout, lambda _: 8),
    FastPath("Llama's norm", _llama("RMSNorm"), LightNorm, lambda module: len(module.weight)),
    FastPath("Llama's gate", _llama("MLP"), LightFeedForward, lambda module: module.hidden_size),
    FastPath("fused LoRA", is_plain_lora, FusedLoRA, lambda module: module.in_features, in_adapter=True),
)


def speed_up(model: nn.Module, *, in_adapter: bool = False) -> None:
    if any(weight.is_meta for weight in model.parameters()):  # a skeleton never runs
        return
    for path in (path for path in FAST_PATHS if path.in_adapter == in_adapter):
        found: dict[type, list[nn.Module]] = defaultdict(list)
        for module in model.modules():
            if not isinstance(module, path.faster) and path.suits(module):
                found[type(module)].append(module)
        for stock, modules in found.items():
            if problem := _problem(path, modules[0]):
                log.warning("The fast path '%s' is left out for %s: %s", path.name, stock.__name__, problem)
                continue
            for module in modules:
                module.__class__ = _joined(path.faster, stock)


@cache
def _joined(faster: type, stock: type) -> type:
    return faster if issubclass(faster, stock) else type(stock.__name__, (faster, stock), {})


def _problem(path: FastPath, module: nn.Module) -> str | None:
    stock: type = type(module)
    training = module.training
    try:
        expected = _trial(path, module.eval())
        module.__class__ = _joined(path.faster, stock)
        pairs = zip(_trial(path, module), expected, strict=True)
        agrees = all((found - other).norm() <= TOLERANCE * other.norm() for found, other in pairs)
    except Exception as error:  # whatever a changed library raises
        return f"it does not fit the installed version ({error!r:.200})"
    finally:
        module.__class__ = stock
        module.train(training)
    return None if agrees else "the installed version computes something else"


def _trial(path: FastPath, module: nn.Module) -> tuple[Tensor, Tensor]:
    """An output and its gradient. Constant weights, as of a new norm or adapter, would hide a wrong formula."""
    generator = torch.Generator().manual_seed(0)
    device = next((weight.device for weight in module.parameters()), torch.device("cpu"))

    def draw(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(device)

    with torch.inference_mode(False), torch.enable_grad():
        constant = {name: x for name, x in module.named_parameters() if x.is_floating_point() and x.min() == x.max()}
        weights, x = {name: draw(*x.shape) for name, x in constant.items()}, draw(1, 2, path.width(module))
        output = functional_call(module, weights, x.requires_grad_())
        return output.detach(), torch.autograd.grad(output, x, draw(*output.shape))[0]
