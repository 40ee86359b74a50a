"""LoRA's layer as one operation.

peft scales and adds the adapter's output at the layer's full width, and under autocast converts to fp32 and back. Here
the scale goes on the narrow side, and the adapter's product is accumulated into the frozen one.
"""

from typing import Any

import torch
from torch import Tensor, nn

from nlpexp.models.fast.linear import Linear, linear


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, a: Tensor, b: Tensor, scale: float) -> Tensor:
        rows = x.flatten(0, -2)
        narrow, result = (rows @ a.T).mul_(scale), linear(x.contiguous(), weight, bias)
        result.view(len(rows), len(weight)).addmm_(narrow, b.T)
        ctx.save_for_backward(rows, weight, a, b, narrow)
        ctx.scale = scale
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight, a, b, narrow = ctx.saved_tensors
        flat, for_x = grad.flatten(0, -2), None
        for_narrow = (flat @ b).mul_(ctx.scale)
        if ctx.needs_input_grad[0]:
            for_x = linear(flat, weight.t()).addmm_(for_narrow, a).unflatten(0, grad.shape[:-1])
        return for_x, None, None, for_narrow.T @ rows, (narrow.T @ flat).T, None


class FusedLoRA:
    """Goes in front of peft's `lora.Linear`."""

    def forward(self: Any, x: Tensor, *given: Any, **named: Any) -> Tensor:
        base: Any = self.base_layer
        # ZeRO 3 gathers a weight only when its own module is called, and an export must hold plain operators.
        if hasattr(base.weight, "ds_id") or torch.compiler.is_compiling() or self.merged or self.disable_adapters:
            return super().forward(x, *given, **named)  # type: ignore[misc]
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else base.weight.dtype
        operands = (x, base.weight, base.bias, self.lora_A["default"].weight, self.lora_B["default"].weight)
        return _Product.apply(*(t if t is None else t.to(dtype) for t in operands), self.scaling["default"])


def is_plain_lora(module: Any) -> bool:
    """DoRA, dropout, quantized layers and GPT-2's transposed ones stay with peft."""
    return (
        type(module).__module__.startswith("peft.tuners.lora.")
        and type(getattr(module, "base_layer", None)) in (nn.Linear, Linear)
        and not any(isinstance(inner, nn.Dropout) or "Dora" in type(inner).__name__ for inner in module.modules())
    )
