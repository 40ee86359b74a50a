"""torch's variable-length attention, which takes a packed row as it is. It needs a recent GPU and half precision."""

import logging
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import varlen

log = logging.getLogger(__name__)


def attend(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int, causal: bool, scale: float | None) -> Tensor:
    """[tokens, heads, width] three times, to the same. `bounds` is [sequences + 1], in int32."""
    q, k, v = (x.to(v.dtype).contiguous() for x in (q, k, v))  # rotary positions leave two of them in fp32
    k, v = (x if x.shape == q.shape else x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    window = (-1, 0 if causal else -1)
    return varlen.varlen_attn(q, k, v, bounds, bounds, longest, longest, scale=scale, window_size=window)  # type: ignore[return-value]


def fits(value: Tensor, causal: bool) -> bool:
    return value.is_cuda and value.dtype != torch.float32 and agrees(value.device, value.dtype, value.shape[-1], causal)


@cache
def agrees(device: torch.device, dtype: torch.dtype, width: int, causal: bool) -> bool:
    """Whether the kernel runs here and gives what plain attention gives. That varies by card, build and width."""
    q, k, v = torch.randn(3, 7, 2, width, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    try:
        found = attend(q, k, v, torch.tensor([0, 3, 7], dtype=torch.int32, device=device), 4, causal, None)
    except RuntimeError as error:
        log.info("Attention runs in blocks, since the variable-length kernel does not: %s", str(error).split("\n")[0])
        return False
    parts = zip(*(x.transpose(0, 1).split([3, 4], dim=1) for x in (q, k, v)), strict=True)
    plain = torch.cat([F.scaled_dot_product_attention(a, b, c, is_causal=causal) for a, b, c in parts], 1)
    return torch.allclose(found.float(), plain.transpose(0, 1).float(), atol=0.05)
