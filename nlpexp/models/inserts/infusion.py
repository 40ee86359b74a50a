"""SMedBERT's hybrid attention and gated position infusion (Zhang et al., ACL 2021), after one layer of any encoder."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.data.graph.linking import Linker, spans_of
from nlpexp.data.graph.tables import NONE, Knowledge
from nlpexp.models.inserts.base import Extension, Insert
from nlpexp.models.tokens import Tokens, moved


@dataclass
class Spans:
    """Runs of rows of a [rows, width] tensor, padded to the longest."""

    rows: Tensor  # [spans, longest]
    real: Tensor  # [spans, longest]

    @classmethod
    def of(cls, starts: np.ndarray, lengths: np.ndarray) -> "Spans":
        steps = np.arange(lengths.max(initial=1))
        real = steps < lengths[:, None]
        return cls(torch.from_numpy(starts[:, None] + steps * real), torch.from_numpy(real))

    def to(self, device: torch.device) -> "Spans":
        return Spans(moved(self.rows, device), moved(self.real, device))

    def gather(self, states: Tensor) -> Tensor:
        return states.index_select(0, self.rows.flatten()).view(*self.rows.shape, states.shape[-1])


def softmax_over(scores: Tensor, real: Tensor) -> Tensor:
    return scores.float().masked_fill(~real, -torch.inf).softmax(-1)


class Summary(nn.Module):
    """`LN(GELU(pool(states) W))`: a span in the graph's space."""

    def __init__(self, width: int, graph_width: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, 1, bias=False)
        self.map = nn.Linear(width, graph_width, bias=False)
        self.norm = nn.LayerNorm(graph_width)

    def forward(self, states: Tensor, real: Tensor) -> Tensor:
        shares = softmax_over(self.score(states).squeeze(-1), real)
        return self.norm(F.gelu(self.map((shares[..., None] * states).sum(1))))


class HybridAttention(nn.Module):
    def __init__(self, width: int, *, by_type: bool, by_node: bool) -> None:
        super().__init__()
        self.by_type, self.by_node = by_type, by_node
        if by_type:
            self.type_mention, self.type_sum = (nn.Linear(width, width, bias=False) for _ in range(2))
            self.type_score = nn.Linear(width, 1, bias=False)
        if by_node:
            self.query, self.key = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.value = nn.Linear(width, width)
        self.feed = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width, bias=False))
        self.norm = nn.LayerNorm(width)

    def forward(self, mentions: Tensor, neighbours: Tensor, types: Tensor, real: Tensor) -> Tensor:
        """[mentions, width] from the same, [mentions, K, width], and [mentions, K] twice."""
        weights, members = real.float(), 1.0
        if self.by_type:
            same = ((types[:, :, None] == types[:, None]) & real[:, None]).float()  # [mentions, K, K]
            first = real & (same.tril(-1).sum(-1) == 0)  # one neighbour stands for each type
            mixed = self.type_mention(mentions)[:, None] + self.type_sum(same @ neighbours)
            shares = softmax_over(self.type_score(mixed.tanh()).squeeze(-1), first)
            weights, members = (same * shares[:, None]).sum(-1) * real, same.sum(-1).clamp(min=1)  # type: ignore[assignment]
        if self.by_node:
            products = (self.query(mentions)[:, None] * self.key(neighbours)).sum(-1) / mentions.shape[-1] ** 0.5
            weights = softmax_over(weights * products, real)
        else:
            weights = F.normalize(weights / members, p=1, dim=-1)
        summed = (weights[..., None] * self.value(neighbours)).sum(1)
        return self.norm(summed + self.feed(summed))


class Infusion(Insert):
    """Changes the states of mentions' own tokens, by what the graph knows of their neighbours."""

    neighbours: Tensor
    types: Tensor

    def __init__(self, knowledge: Knowledge, width: int) -> None:
        super().__init__()
        settings: Any = knowledge.infusion
        inner, self.layer = settings["graph_width"], settings["layer"]
        self.has_neighbours = knowledge.neighbours[:, 0, 1] != NONE
        self.register_buffer("neighbours", torch.tensor(knowledge.neighbours[..., 1]), persistent=False)
        self.register_buffer("types", torch.tensor(knowledge.graph.types), persistent=False)
        self.entities = nn.Embedding(len(self.has_neighbours), inner)
        self.summary = Summary(width, inner)
        self.attention = HybridAttention(inner, by_type=settings["type_attention"], by_node=settings["node_attention"])
        self.fuse = nn.Sequential(
            nn.Linear(2 * inner, 2 * inner), nn.GELU(), nn.Linear(2 * inner, width), nn.LayerNorm(width)
        )
        self.gate = nn.Linear(2 * width, width) if settings["gate"] else None
        self.mix = nn.Linear(2 * width, width)
        # The untrained layer changes nothing.
        nn.init.zeros_(self.mix.weight)
        nn.init.zeros_(self.mix.bias)

    def for_pass(self, tokens: Tokens, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        mentions = spans_of(np.empty(0, np.int64) if tokens.links is None else tokens.links)
        first, stop, entities = mentions[self.has_neighbours[mentions[:, 2]]].T
        device = tokens.ids.device
        spans = Spans.of(rows[first], stop - first)
        inputs = [moved(x, device) for x in (spans, torch.tensor(entities), spans.real.nonzero())]
        return lambda hidden: self(hidden, *inputs)

    def forward(self, hidden: Tensor, spans: Spans, entities: Tensor, cells: Tensor | None = None) -> Tensor:
        """[rows, width] to the same. It runs even with no span, since sharding engines need equal calls.

        `cells` is `spans.real.nonzero()`, which would wait for a GPU if it were found here.
        """
        states, ids = spans.gather(hidden), self.neighbours[entities].long()
        real, ids = ids != NONE, ids.clamp(min=0)
        mentions = self.summary(states, spans.real)
        known = self.attention(mentions, self.entities(ids), self.types[ids], real)
        owners, places = (spans.real.nonzero() if cells is None else cells).T
        rows = spans.rows[owners, places]
        at_tokens = hidden.index_select(0, rows)
        fused = self.fuse(torch.cat([known, mentions], -1)).index_select(0, owners)
        if self.gate is not None:
            fused = fused * self.gate(torch.cat([at_tokens, fused], -1)).tanh()
        return hidden.index_add(0, rows, F.gelu(self.mix(torch.cat([at_tokens, fused], -1))).to(hidden.dtype))


@dataclass
class Infused(Extension):
    knowledge: Knowledge

    @property
    def digest(self) -> str:
        return self.knowledge.graph.digest

    @property
    def linker(self) -> Linker:
        return self.knowledge.graph.linker

    def inserts(self, config: Any) -> dict[str, Insert]:
        return {"infusion": Infusion(self.knowledge, config.hidden_size)}
