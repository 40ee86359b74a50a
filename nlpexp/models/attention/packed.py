"""Attention for sequences packed into one row, and for learned prefixes.

A Hugging Face model runs a whole micro-batch as one row, with position ids that restart at each
sequence. Only attention mixes tokens, so only here are they regrouped, into a few blocks of similar length.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from nlpexp.models.attention import blocks as fused_blocks
from nlpexp.models.attention import varlen
from nlpexp.models.fast.dropout import dropout as drop
from nlpexp.models.tokens import moved

PACKED = "nlpexp_packed"
PADDED = "nlpexp_padded"

# Below this length a block costs less than the calls that another block would take.
SHORT = 16
LONG = 512  # above it, the memory that a fused kernel saves matters more than time


@dataclass
class Layout:
    """How to regroup a packed row into blocks of [sequences, longest], and back."""

    gather: Tensor  # [cells]: the token in each cell of all blocks; spare cells repeat a token
    masks: list[Tensor]  # per block [sequences, 1, 1, longest]: true for real cells
    scatter: Tensor  # [tokens]: the cell of each token
    bounds: Tensor  # [sequences + 1]: where each starts, and the end
    fused: bool = False  # a fast path: see `block_attention`
    _by_heads: dict[int, fused_blocks.Blocks] = field(default_factory=dict)

    def blocks(self, heads: int) -> fused_blocks.Blocks:
        if heads not in self._by_heads:
            self._by_heads[heads] = fused_blocks.Blocks.of(self.gather, self.scatter, self.masks, heads)
        return self._by_heads[heads]

    @classmethod
    def plan(cls, lengths: np.ndarray, device: torch.device, *, fused: bool = False) -> "Layout":
        blocks: list[list[int]] = []
        for index in np.argsort(-lengths, kind="stable"):
            longest = lengths[blocks[-1][0]] if blocks else 0
            if blocks and (longest <= SHORT or 3 * lengths[index] >= 2 * longest):
                blocks[-1].append(index)
            else:
                blocks.append([index])
        starts = np.cumsum(lengths) - lengths
        cells, masks = [], []
        for block in blocks:
            steps = np.arange(lengths[block[0]])
            masks.append(steps < lengths[block, None])
            cells.append((starts[block, None] + steps * masks[-1]).ravel())
        gather, real = np.concatenate(cells), np.flatnonzero(np.concatenate([mask.ravel() for mask in masks]))
        scatter = np.empty_like(real)
        scatter[gather[real]] = real
        return cls(
            moved(torch.from_numpy(gather), device),
            [moved(torch.from_numpy(mask), device)[:, None, None] for mask in masks],
            moved(torch.from_numpy(scatter), device),
            moved(torch.from_numpy(np.append(starts, lengths.sum()).astype(np.int32)), device),
            fused,
        )

    @classmethod
    def of_mask(cls, mask: Tensor) -> "Layout":
        """One block in the shape of a [sequences, length] mask, by operators that an exported graph can hold."""
        real = mask.flatten().nonzero()[:, 0]
        torch._check(real.shape[0] > 1)  # or tracing would ask whether the row broadcasts; the graph does not care
        gather = (mask.flatten().cumsum(0) - 1).clamp(min=0)
        return cls(gather, [mask.bool()[:, None, None]], real, F.pad(mask.sum(1).cumsum(0), (1, 0)).int())


@torch.compiler.disable
def packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    layout: Layout,
    sliding_window: int | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """[1, heads, tokens, width] three times, to [1, tokens, heads, width]."""
    causal = getattr(module, "is_causal", False)
    rate, scale = options.get("dropout") or 0.0, options.get("scaling")
    plain, longest = options.get("prefixes") is None and sliding_window is None, layout.masks[0].shape[-1]
    q, k, v = (x.squeeze(0).transpose(0, 1) for x in (query, key, value))
    if plain and not rate and varlen.fits(value, causal):
        return varlen.attend(q, k, v, layout.bounds, longest, causal, scale)[None], None
    if plain and layout.fused and not causal and q.shape == k.shape == v.shape and _by_hand(value, longest, rate):
        return fused_blocks.attend(q, k, v, layout.blocks(q.shape[1]), scale, rate)[None], None
    sizes = [mask.shape[0] * mask.shape[-1] for mask in layout.masks]
    regrouped = [x.index_select(0, layout.gather) for x in (q, k, v)]
    parts = [x.split(sizes) if sizes[1:] else [x] for x in regrouped]
    results = []
    for mask, *block in zip(layout.masks, *parts, strict=True):
        count, longest = mask.shape[0], mask.shape[-1]
        if sliding_window is not None and (torch.compiler.is_compiling() or longest > sliding_window):
            steps = torch.arange(longest, device=mask.device)
            # Spare cells may see everything: a row with nothing to attend to would be NaN.
            mask = (mask & ((steps[:, None] - steps).abs() < sliding_window)) | ~mask.transpose(2, 3)
        if causal:
            mask = mask & _past(longest, longest, mask.device)
        q, k, v = (x.unflatten(0, (count, longest)).transpose(1, 2) for x in block)
        results.append(padded_attention(module, q, k, v, mask, **options)[0].flatten(0, 1))
    return torch.cat(results).index_select(0, layout.scatter)[None], None


def padded_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    prefixes: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """[sequences, heads, length, width] three times, to [sequences, length, heads, width].

    `prefixes` is [layers, 2, rows, heads * width]: keys and values that every token may attend to.
    """
    if attention_mask is None and getattr(module, "is_causal", False):
        attention_mask = _past(query.shape[2], key.shape[2], query.device)
    if prefixes is not None and hasattr(module, "prefix_slot"):
        rows = prefixes[module.prefix_slot].unflatten(-1, (key.shape[1], -1)).transpose(1, 2).to(key.dtype)
        key = torch.cat([rows[0].expand(key.shape[0], -1, -1, -1), key], dim=2)
        value = torch.cat([rows[1].expand(value.shape[0], -1, -1, -1), value], dim=2)
        if attention_mask is not None:
            visible = attention_mask.new_ones(*attention_mask.shape[:-1], prefixes.shape[2])
            attention_mask = torch.cat([visible, attention_mask], dim=-1)
    by_hand = _by_hand(value, key.shape[2], dropout)
    # Several query heads may share one key head. With a mask, only the CPU's fused kernel takes them as they are.
    if key.shape[1] != query.shape[1] and (by_hand or not query.is_cpu or torch.compiler.is_compiling()):
        key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
    if by_hand:
        scores = (query * (scaling or query.shape[-1] ** -0.5)) @ key.transpose(2, 3)
        if attention_mask is not None:  # added, since a sum passes its gradient on as it is
            scores += scores.new_zeros(()).where(attention_mask, torch.finfo(scores.dtype).min / 2)
        shares = scores.softmax(-1)
        return ((drop(shares, dropout) if dropout else shares) @ value).transpose(1, 2), None
    options: dict[str, Any] = {"dropout_p": dropout, "scale": scaling, "enable_gqa": key.shape[1] != query.shape[1]}
    return F.scaled_dot_product_attention(query, key, value, attention_mask, **options).transpose(1, 2), None


def _by_hand(value: Tensor, keys: int, rate: float) -> bool:
    """On a CPU torch has no fused kernel with dropout, and the backward pass of its bf16 one takes twice as long."""
    return value.is_cpu and bool(rate or (value.dtype == torch.bfloat16 and value.requires_grad and keys <= LONG))


def _past(queries: int, keys: int, device: torch.device) -> Tensor:
    """The causal mask, where the queries are the last of the keys."""
    return torch.ones(1, 1, queries, keys, dtype=torch.bool, device=device).tril(keys - queries)


# With no mask function under its name, transformers builds no [tokens, tokens] mask for the packed row.
AttentionInterface.register(PACKED, packed_attention)
AttentionInterface.register(PADDED, padded_attention)
AttentionMaskInterface.register(PADDED, sdpa_mask)
