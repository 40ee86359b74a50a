"""A causal model with its marker and projection: the loss on its answers, and generation."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.models.causal import CausalBackbone
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.notes.models import Head, pooled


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


class CausalModel(TaskModel):
    backbone: CausalBackbone

    def __init__(self, backbone: CausalBackbone, head: Head, marker_id: int, parts: int) -> None:
        """The marker's id is the first beyond the vocabulary. With two `parts`, the input's mean joins each state."""
        super().__init__()
        self.backbone, self.head, self.marker_id, self.parts = backbone, head, marker_id, parts

    def group_of(self, name: str) -> str:
        return self.head.group_of(name)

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

    def states(self, tokens: Tokens, embeds: Tensor, shares: Tensor | None) -> Tensor:
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            return self._rows(tokens, embeds, shares, embeds[:0])[0]

    def losses(
        self, tokens: Tokens, embeds: Tensor, shares: Tensor | None, answers: Tensor, targets: Tensor, group: int
    ) -> dict[str, Tensor]:
        """`answers` has the position before each of `targets`. An example is a `group` of notes."""
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            states, rows = self._rows(tokens, embeds, shares, answers)
        losses = self.backbone.token_losses(rows, targets, self.marker_id)
        return {"generation": losses.sum()} | self.head.shared(states, group)

    def outputs(
        self, tokens: Tokens, embeds: Tensor, shares: Tensor | None, categories: Request | None, tags: Request | None
    ) -> Outputs:
        vectors = self.head.vectors(self.states(tokens, embeds, shares))
        with self.backbone.standing_in(self.marker_id, self.head.marker):
            return Outputs(vectors, self._write(categories), self._write(tags))

    def _write(self, request: Request | None) -> list[list[int]]:
        if request is None:
            return []
        # Rows that pad the table, and an export's marker.
        unknown = list(range(self.marker_id, self.backbone.model.config.vocab_size)) or None
        options = request.options | {"suppress_tokens": unknown}
        return self.backbone.generate(request.tokens, seed=request.seed, **options).tolist()
