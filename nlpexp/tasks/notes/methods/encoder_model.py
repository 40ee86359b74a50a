"""An encoder with its projection, and a linear head each for categories and tags."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.encoder import EncoderBackbone
from nlpexp.models.sentence_encoders.pooling import Pooler
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.notes.models import FITTED, Head

KINDS = ("categories", "tags")
GAIN = 15.0  # so that the heads' rows are about as long as the projection's, and can share its rate


@dataclass
class Scored:
    vectors: Tensor
    logits: Tensor  # [sequences, categories + tags]


class EncoderHead(Head):
    """Its weights are read outside any module's call, so they lie here, and not in linear layers of their own."""

    def add_labels(self, kind: str, count: int, width: int) -> None:
        if count:
            self.register_parameter(f"{kind}_weight", nn.Parameter(torch.zeros(count, width)))
            self.register_parameter(f"{kind}_bias", nn.Parameter(torch.zeros(count)))

    def logits(self, states: Tensor) -> dict[str, Tensor]:
        with torch.autocast(states.device.type, enabled=False):
            units = GAIN * F.normalize(states.float(), dim=-1)
            return {
                kind: F.linear(units, getattr(self, f"{kind}_weight"), getattr(self, f"{kind}_bias"))
                for kind in KINDS
                if hasattr(self, f"{kind}_bias")
            }


class EncoderModel(TaskModel):
    backbone: EncoderBackbone

    def __init__(self, backbone: EncoderBackbone, pooler: Pooler, head: EncoderHead, fitted: bool) -> None:
        super().__init__()
        self.backbone, self.pooler, self.head, self.fitted = backbone, pooler, head, fitted

    def group_of(self, name: str) -> str:
        is_label = name.startswith(tuple(f"head.{kind}_" for kind in KINDS))
        return FITTED if is_label and self.fitted else self.head.group_of(name)

    def states(self, tokens: Tokens, embeds: Tensor, shares: Tensor) -> Tensor:
        return self.pooler(self.backbone(tokens, embeds), shares)

    def losses(
        self, tokens: Tokens, embeds: Tensor, shares: Tensor, categories: Tensor, tags: Tensor, group: int
    ) -> dict[str, Tensor]:
        """`categories` and `tags` are [notes, labels], and a row sums to 1, or to 0 if the note is not asked."""
        states, wanted = self.states(tokens, embeds, shares), {"categories": categories, "tags": tags}
        logits = self.head.logits(states)
        parts = [F.cross_entropy(logits[kind], wanted[kind], reduction="sum") for kind in logits]
        return ({"labels": torch.stack(parts).sum()} if parts else {}) | self.head.shared(states, group)

    def scored(self, states: Tensor) -> Scored:
        return Scored(self.head.vectors(states), torch.cat([states[:, :0], *self.head.logits(states).values()], 1))

    def outputs(self, tokens: Tokens, embeds: Tensor, shares: Tensor) -> Scored:
        return self.scored(self.states(tokens, embeds, shares))
