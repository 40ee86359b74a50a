"""The softmax denominator over a whole vocabulary, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from nlpexp.models.fast.linear import linear

CHUNK_LOGITS = 2**24  # 64 MB in fp32


def log_partition(features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`logsumexp(features @ weight.T + bias)` for [positions, width] features. A bias of -inf leaves a token out."""
    if torch.compiler.is_compiling():
        return linear(features, weight, bias).logsumexp(-1)
    return _LogPartition.apply(features, weight, bias)


class _LogPartition(torch.autograd.Function):
    """Works through the positions in chunks, and computes each chunk's logits again for the backward pass."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        device = features.device.type
        ctx.autocast = (device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
        ctx.rows = max(1, CHUNK_LOGITS // len(weight))
        result = torch.cat([linear(part, weight, bias).float().logsumexp(-1) for part in features.split(ctx.rows)])
        ctx.save_for_backward(features, weight, bias, result)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, bias, result = ctx.saved_tensors
        for_features = []
        for_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        for_bias = torch.zeros_like(bias) if ctx.needs_input_grad[2] else None
        with torch.autocast(*ctx.autocast):
            for part, total, scale in zip(*(x.split(ctx.rows) for x in (features, result, grad)), strict=True):
                shares = linear(part, weight, bias).float().sub_(total[:, None]).exp_().mul_(scale[:, None])
                for_features.append(linear(shares, weight.t()))
                if for_weight is not None:
                    for_weight += linear(shares.t(), part.t())
                if for_bias is not None:
                    for_bias += shares.sum(0)
        return torch.cat(for_features).to(features.dtype), for_weight, for_bias
