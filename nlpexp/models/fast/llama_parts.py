"""The norm and the gated feed-forward of Llama and its kin, with backward passes that do and keep less."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Others of the same shape differ in detail: Gemma's norm adds 1 to its weight.
FAMILIES = ("Llama", "Mistral", "Qwen2", "Qwen3")


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = (torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_() / x.shape[-1] + epsilon).rsqrt_()
        ctx.save_for_backward(x, weight, scale)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        x, weight, scale = ctx.saved_tensors
        for_weight = (grad * x * scale).flatten(0, -2).sum(0) if ctx.needs_input_grad[1] else None
        weighted = grad * weight
        along = (weighted * x).mean(-1, keepdim=True) * scale.square()
        return weighted.addcmul_(x, along, value=-1).mul_(scale), for_weight, None


class _Gate(torch.autograd.Function):
    """`silu(gate) * up`, without keeping the activation, which is a fifth of what a layer holds."""

    @staticmethod
    def forward(ctx: Any, gate: Tensor, up: Tensor) -> Tensor:
        ctx.save_for_backward(gate, up)
        return F.silu(gate).mul_(up)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        gate, up = ctx.saved_tensors
        return torch.ops.aten.silu_backward(grad * up, gate), F.silu(gate).mul_(grad)


class LightNorm:
    def forward(self: Any, x: Tensor) -> Tensor:
        if x.requires_grad and x.dtype == self.weight.dtype == torch.float32:
            return _Normalise.apply(x, self.weight, self.variance_epsilon)
        return super().forward(x)  # type: ignore[misc]


class LightFeedForward:
    def forward(self: Any, x: Tensor) -> Tensor:
        if x.requires_grad and self.config.hidden_act == "silu":
            return self.down_proj(_Gate.apply(self.gate_proj(x), self.up_proj(x)))
        return super().forward(x)  # type: ignore[misc]
