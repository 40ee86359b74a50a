"""The embedding, the two losses, and generation."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.causal import CausalBackbone
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import SHARED, TaskModel

MAX_LOG_SCALE = math.log(100)  # as in CLIP, so that the learned scale cannot run away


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
    """What trains beside the adapter: the marker's embedding and, with pairs, the projection and the temperature."""

    def __init__(self, marker: Tensor, width: int, dimensions: int | None, log_scale: float | None) -> None:
        super().__init__()
        self.marker = nn.Parameter(marker)
        self.projection = nn.Parameter(torch.randn(dimensions, width) / math.sqrt(width)) if dimensions else None
        self.log_scale = None if log_scale is None else nn.Parameter(torch.tensor([log_scale]))


class NoteModel(TaskModel):
    backbone: CausalBackbone

    def __init__(
        self, backbone: CausalBackbone, marker_id: int, dimensions: int | None, log_scale: float | None
    ) -> None:
        """The marker's id is the first beyond the vocabulary. Without `log_scale` there is no contrastive loss."""
        super().__init__()
        self.backbone, self.marker_id = backbone, marker_id
        mean = backbone.model.get_input_embeddings().weight[:marker_id].detach().float().mean(0)
        self.head = Head(mean, backbone.width, dimensions, log_scale)

    def _vectors(self, rows: Tensor) -> Tensor:
        with torch.autocast(rows.device.type, enabled=False):
            states, projection = rows[:, : self.backbone.width].float(), self.head.projection
            return F.normalize(states if projection is None else F.linear(states, projection), dim=-1)

    def losses(self, tokens: Tokens, embeds: Tensor, answers: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """`embeds` has a position for each note, and `answers` the position before each of `targets`."""
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            rows = self.backbone(tokens, torch.cat([embeds, answers]))
        terms = {"generation": self.backbone.surprise(rows[len(embeds) :], targets, self.marker_id)}
        if self.head.log_scale is not None:
            # Each side carries the root of the scale, so that the loss on the shared vectors needs no weight.
            root = (self.head.log_scale.clamp(max=MAX_LOG_SCALE) / 2).exp()
            terms[SHARED] = (self._vectors(rows[: len(embeds)]) * root).unflatten(0, (-1, 2))
        return terms

    def outputs(self, tokens: Tokens, embeds: Tensor, categories: Request | None, tags: Request | None) -> Outputs:
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            return Outputs(self._vectors(self.backbone(tokens, embeds)), self._write(categories), self._write(tags))

    def _write(self, request: Request | None) -> list[list[int]]:
        if request is None:
            return []
        device, size = request.tokens.ids.device, self.backbone.model.config.vocab_size
        unknown = list(range(self.marker_id, size)) or None  # rows that pad the table, and an export's marker
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(request.seed)
            return self.backbone.generate(request.tokens, suppress_tokens=unknown, **request.options).tolist()


def contrastive_loss(vectors: Tensor, excluded: Tensor) -> Tensor:
    """Summed over the notes of [pairs, 2, width]: each must pick its partner out of all that are not `excluded`."""
    notes = vectors.flatten(0, 1)
    order = torch.arange(len(notes), device=notes.device)
    hidden = excluded.to(notes.device) & (order != (order ^ 1)[:, None])
    return F.cross_entropy((notes @ notes.T).masked_fill(hidden, -torch.inf), order ^ 1, reduction="sum")
