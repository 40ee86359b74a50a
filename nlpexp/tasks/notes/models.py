"""The embedding, the two losses, and generation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.causal import CausalBackbone
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.shapes import SHARED

MAX_LOG_SCALE = math.log(100)  # as in CLIP, so that the learned scale cannot run away
FITTED = "fitted"


@dataclass
class Request:
    """Prompts to continue, with the options of transformers' `generate`."""

    tokens: Tokens
    options: dict[str, Any]
    seed: int

    def to(self, device: torch.device) -> "Request":
        return Request(self.tokens.to(device), self.options, self.seed)


@dataclass
class Outputs:
    vectors: Tensor
    categories: list[list[int]]
    tags: list[list[int]]


class Head(nn.Module):
    """What trains beside the adapter: a causal model's marker and, with pairs, the projection and the temperature."""

    marker: Any

    def __init__(
        self, marker: Tensor | None, width: int, dimensions: int | None, log_scale: float | None, fitted: bool = False
    ) -> None:
        """A projection that will be `fitted` has a centre, and until then changes nothing."""
        super().__init__()
        self.marker = None if marker is None else nn.Parameter(marker)
        self.projection = self.centre = None
        if dimensions:
            first = torch.eye(dimensions, width) if fitted else torch.randn(dimensions, width) / math.sqrt(width)
            self.projection, self.centre = nn.Parameter(first), nn.Parameter(torch.zeros(width)) if fitted else None
        self.log_scale = None if log_scale is None else nn.Parameter(torch.tensor([log_scale]))

    def vectors(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, enabled=False):
            states = states.float() if self.centre is None else F.normalize(states.float(), dim=-1) - self.centre
            return F.normalize(states if self.projection is None else F.linear(states, self.projection), dim=-1)

    def shared(self, states: Tensor, group: int) -> dict[str, Tensor]:
        """Each side carries the root of the scale, so that the loss on the shared vectors needs no weight."""
        if self.log_scale is None:
            return {}
        root = (self.log_scale.clamp(max=MAX_LOG_SCALE) / 2).exp()
        return {SHARED: (self.vectors(states) * root).unflatten(0, (-1, group))}


def pooling_shares(tokens: Tokens, spans: Sequence[range]) -> tuple[Tensor, Tensor]:
    """The positions in each sequence's span, and [sequences, positions]: a product adds in a fixed order."""
    sizes = np.array(list(map(len, spans)))
    shares = np.repeat(np.diag(1 / sizes), sizes, axis=1).astype(np.float32)
    return tokens.flat_positions(spans), torch.from_numpy(shares)


def pooled(states: Tensor, shares: Tensor) -> Tensor:
    with torch.autocast(states.device.type, enabled=False):
        return shares @ states.float()


def fitted_group(head: Head, name: str) -> str:
    is_fitted = head.centre is not None and name in ("head.projection", "head.centre")
    return FITTED if is_fitted else ""


class NoteModel(TaskModel):
    backbone: CausalBackbone

    def __init__(
        self,
        backbone: CausalBackbone,
        marker_id: int,
        dimensions: int | None,
        log_scale: float | None,
        fitted: bool = False,
        with_input: bool = False,
    ) -> None:
        """The marker's id is the first beyond the vocabulary. Without `log_scale` there is no contrastive loss."""
        super().__init__()
        self.backbone, self.marker_id, self.parts = backbone, marker_id, 1 + with_input
        mean = backbone.model.get_input_embeddings().weight[:marker_id].detach().float().mean(0)
        self.head = Head(mean, self.parts * backbone.width, dimensions, log_scale, fitted)

    def group_of(self, name: str) -> str:
        return fitted_group(self.head, name)

    def _rows(self, tokens: Tokens, embeds: Tensor, shares: Tensor | None, answers: Tensor) -> tuple[Tensor, Tensor]:
        """A state for each note, from `embeds` or by `shares` of them, and the backbone's rows at `answers`."""

        def pool(hidden: Tensor) -> Tensor:  # before the model's head, which may make logits of every row
            if shares is None:
                return hidden
            means = pooled(hidden[0, : len(embeds)], shares).to(hidden.dtype)
            return torch.cat([means[None], hidden[:, len(embeds) :]], 1)

        rows = self.backbone(tokens, torch.cat([embeds, answers]), pool)
        notes = len(rows) - len(answers)
        states = rows[:notes, : self.backbone.width]
        if self.parts > 1 and shares is not None:
            words = pooled(self.backbone.model.get_input_embeddings()(tokens.ids[embeds]), shares)
            states = torch.cat([F.normalize(states.float()), F.normalize(words)], 1)
        return states, rows[notes:]

    def states(self, tokens: Tokens, embeds: Tensor, shares: Tensor | None = None) -> Tensor:
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            return self._rows(tokens, embeds, shares, embeds[:0])[0]

    def losses(
        self,
        tokens: Tokens,
        embeds: Tensor,
        answers: Tensor,
        targets: Tensor,
        shares: Tensor | None = None,
        group: int = 2,
    ) -> dict[str, Tensor]:
        """`answers` has the position before each of `targets`. An example is a `group` of notes."""
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            states, rows = self._rows(tokens, embeds, shares, answers)
        return {"generation": self.backbone.nll(rows, targets, self.marker_id)} | self.head.shared(states, group)

    def outputs(
        self,
        tokens: Tokens,
        embeds: Tensor,
        categories: Request | None,
        tags: Request | None,
        shares: Tensor | None = None,
    ) -> Outputs:
        vectors = self.head.vectors(self.states(tokens, embeds, shares))
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            return Outputs(vectors, self._write(categories), self._write(tags))

    def _write(self, request: Request | None) -> list[list[int]]:
        if request is None:
            return []
        device, size = request.tokens.ids.device, self.backbone.model.config.vocab_size
        unknown = list(range(self.marker_id, size)) or None  # rows that pad the table, and an export's marker
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(request.seed)
            return self.backbone.generate(request.tokens, suppress_tokens=unknown, **request.options).tolist()


def contrastive_loss(vectors: Tensor, excluded: Tensor, drawn: Sequence[int] = (1,)) -> Tensor:
    """Of [pairs, 2 + negatives, width]: both notes of a pair must pick the other out of all that are not `excluded`.

    Less the log of how often each note is `drawn`, the logits are those of a ranking of all notes (Yi et al., 2019).
    """
    notes = vectors.flatten(0, 1)
    order = torch.arange(len(notes), device=notes.device)
    pairs = order.view(vectors.shape[:2])[:, :2]
    asking, wanted = pairs.flatten(), pairs.flip(1).flatten()
    hidden = excluded.to(notes.device)[asking] & (order != wanted[:, None])
    logits = notes[asking] @ notes.T - notes.new_tensor(drawn).log()
    return F.cross_entropy(logits.masked_fill(hidden, -torch.inf), wanted, reduction="sum")
