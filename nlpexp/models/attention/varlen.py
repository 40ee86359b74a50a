"""torch's variable-length attention, which takes a packed row as it is. It needs a recent GPU and half precision."""

import logging
from collections.abc import Callable
from functools import cache
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import varlen

log = logging.getLogger(__name__)

# For the trial: sequences below, at and across the kernels' tiles of 64 and 128, and one that they split.
LENGTHS = [1, 7, 64, 129, 300, 1100]
HEADS = 4
TOLERANCE = 0.02  # of the norm; bf16 rounds by 0.004


def attend(q: Tensor, k: Tensor, v: Tensor, bounds: Tensor, longest: int, causal: bool, scale: float | None) -> Tensor:
    """[tokens, heads, width] three times, to the same. `bounds` is [sequences + 1], in int32."""
    q, k, v = (x.to(v.dtype).contiguous() for x in (q, k, v))  # rotary positions leave two of them in fp32
    k, v = (x if x.shape == q.shape else x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    window = (-1, 0 if causal else -1)
    return varlen.varlen_attn(q, k, v, bounds, bounds, longest, longest, scale=scale, window_size=window)  # type: ignore[return-value]


def fits(value: Tensor, causal: bool) -> bool:
    if not value.is_cuda or value.dtype == torch.float32 or torch.are_deterministic_algorithms_enabled():
        return False  # its backward pass adds in any order
    return agrees(value.device, value.dtype, value.shape[-1], causal)


@cache
def agrees(device: torch.device, dtype: torch.dtype, width: int, causal: bool) -> bool:
    """Whether the kernel runs here, forward and backward, and gives what plain attention gives.

    That varies by card, build and width.
    """
    bounds = torch.tensor([0, *accumulate(LENGTHS)], dtype=torch.int32, device=device)

    def plain(*inputs: Tensor) -> Tensor:
        parts = zip(*(x.transpose(0, 1).float().split(LENGTHS, dim=1) for x in inputs), strict=True)
        outputs = [F.scaled_dot_product_attention(q, k, v, is_causal=causal) for q, k, v in parts]
        return torch.cat(outputs, 1).transpose(0, 1)

    def results(function: Callable[..., Tensor]) -> list[Tensor]:
        drawn = torch.randn(4, sum(LENGTHS), HEADS, width, generator=torch.Generator().manual_seed(0))
        *inputs, direction = (x.to(device, dtype).requires_grad_() for x in drawn)
        output = function(*inputs).float()
        return [x.float() for x in (output.detach(), *torch.autograd.grad(output, inputs, direction.float()))]

    # The first call comes from inside a layer, whose gradient checkpointing must not count these tensors.
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x),
    ):
        expected = results(plain)
        try:
            found = results(lambda q, k, v: attend(q, k, v, bounds, max(LENGTHS), causal, None))
            same = all((a - b).norm() <= TOLERANCE * b.norm() for a, b in zip(found, expected, strict=True))
            problem = None if same else "it gives other numbers"
        except (RuntimeError, TypeError) as error:
            problem = str(error).split("\n")[0]
    if problem:
        log.info("Attention runs in blocks, and not by the variable-length kernel: %s", problem)
    return problem is None
