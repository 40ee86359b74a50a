"""Attention over the blocks of a packed row as one operation, for a CPU, where torch has no fused kernel with dropout.

Heads are gathered straight into the shape that the products read, so no block is copied again, and the backward pass
gathers where autograd would add into zeros.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nlpexp.models.fast.dropout import dropout


@dataclass
class Blocks:
    """Their rows are one head of one token each, in the order [sequence, head, position]."""

    gather: Tensor  # [cells * heads]: each row's place among [tokens * heads]
    scatter: Tensor  # [tokens * heads]: the way back
    masks: Sequence[Tensor]  # per block [sequences, 1, 1, longest]: true for real cells
    heads: int

    @classmethod
    def of(cls, tokens: Tensor, cells: Tensor, masks: Sequence[Tensor], heads: int) -> "Blocks":
        """From the token in each cell, and the cell of each token."""

        def by_head(places: Tensor) -> Tensor:
            parts = zip(places.split([mask.numel() for mask in masks]), masks, strict=True)
            steps = torch.arange(heads)[:, None]
            return torch.cat([(part.view(len(mask), 1, -1) * heads + steps).flatten() for part, mask in parts])

        scatter = by_head(torch.arange(len(tokens))).argsort().view(-1, heads)[cells].flatten()
        return cls(by_head(tokens), scatter, masks, heads)

    def split(self, *rows: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """For each block its mask, and a view of each of `rows` as [sequences * heads, longest, width]."""
        sizes = [mask.numel() * self.heads for mask in self.masks]
        for mask, *parts in zip(self.masks, *(x.split(sizes) for x in rows), strict=True):
            yield mask, *(part.unflatten(0, (-1, mask.shape[-1])) for part in parts)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> Tensor:
        blocks, scale, rate = ctx.settings = settings
        queries, keys, values = (x.flatten(0, 1).index_select(0, blocks.gather) for x in (query, key, value))
        outputs, kept = torch.empty_like(values), []
        for mask, q, k, v, output in blocks.split(queries.mul_(scale), keys, values, outputs):
            scores = torch.bmm(q, k.mT)
            scores.unflatten(0, (len(mask), -1)).add_(q.new_zeros(()).where(mask, torch.finfo(q.dtype).min / 2))
            shares = scores.softmax(-1)
            kept += [shares, dropout(shares, rate) if rate else shares]
            torch.bmm(kept[-1], v, out=output)
        ctx.save_for_backward(queries, keys, values, *kept)
        return outputs.index_select(0, blocks.scatter).view(value.shape)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (blocks, scale, _), (queries, keys, values, *kept) = ctx.settings, ctx.saved_tensors
        given = torch.zeros_like(values).index_copy_(0, blocks.scatter, grad.flatten(0, 1))
        found = [torch.empty_like(values) for _ in range(3)]
        parts = zip(blocks.split(queries, keys, values, given, *found), kept[::2], kept[1::2], strict=True)
        for (_, q, k, v, for_output, for_q, for_k, for_v), shares, dropped in parts:
            torch.bmm(dropped.mT, for_output, out=for_v)
            for_scores = torch.bmm(for_output, v.mT).mul_(dropped)
            for_scores.addcmul_(shares, for_scores.sum(-1, keepdim=True), value=-1)
            torch.bmm(for_scores, k, out=for_q)
            torch.bmm(for_scores.mT, q, out=for_k)
        for_query, for_key, for_value = (x.index_select(0, blocks.scatter).view(grad.shape) for x in found)
        return for_query.mul_(scale), for_key, for_value, None, None, None


def attend(query: Tensor, key: Tensor, value: Tensor, blocks: Blocks, scale: float | None, rate: float) -> Tensor:
    """[tokens, heads, width] three times, to the same. Dropout draws the masks that plain attention draws."""
    query, key = query.to(value.dtype), key.to(value.dtype)  # rotary positions leave them in fp32
    return _Attention.apply(query, key, value, blocks, scale or query.shape[-1] ** -0.5, rate)
