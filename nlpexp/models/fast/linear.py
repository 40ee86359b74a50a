"""Matrix products through oneDNN, on the processors where it beats PyTorch's default.

PyTorch sends fp32 products to MKL, which leaves AVX-512 unused on AMD processors. At BERT's shapes on a Zen 5 core
pair, oneDNN ran 2.3 times as fast, forward and backward. The choice depends on the processor alone, never on a timing,
so that a resumed run computes the same bits.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Smaller weights, such as LoRA's, do not repay oneDNN's set-up for each new shape.
MIN_WEIGHT = 256 * 256


@cache
def onednn_is_faster() -> bool:
    return (
        torch.backends.mkldnn.is_available()
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in str(torch.cpu.get_capabilities().get("cpu_name"))
    )


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_x, for_weight, for_bias = ctx.needs_input_grad
        rows = grad.flatten(0, -2)
        return (
            _product(grad, weight.t(), None) if for_x else None,
            _product(rows.t(), x.flatten(0, -2).t(), None) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, by the fastest route."""
    if (
        x.is_cpu
        and not torch.compiler.is_compiling()  # an export must hold portable operators only
        and x.dtype == weight.dtype == torch.float32
        and x.dim() > 1
        and x.numel() > 0
        and weight.numel() >= MIN_WEIGHT
        and not torch.is_autocast_enabled("cpu")
        and onednn_is_faster()
    ):
        return OneDnnLinear.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
