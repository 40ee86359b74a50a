"""The embedding and the contrastive loss, which both methods share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.models.tokens import Tokens
from nlpexp.tasks.shapes import SHARED

MAX_LOG_SCALE = math.log(100)  # as in CLIP, so that the learned scale cannot run away
FITTED = "fitted"


class Head(nn.Module):
    """What trains beside the adapter: a causal model's marker and, with pairs, the projection and the temperature."""

    marker: Any

    def __init__(
        self, marker: Tensor | None, width: int, dimensions: int | None, log_scale: float | None, fitted: bool
    ) -> None:
        """A projection that will be `fitted` has a centre, and until then changes nothing.

        Without `log_scale` there is no contrastive loss.
        """
        super().__init__()
        self.marker = None if marker is None else nn.Parameter(marker)
        self.projection = self.centre = None
        if dimensions:
            first = torch.eye(dimensions, width) if fitted else torch.randn(dimensions, width) / math.sqrt(width)
            self.projection, self.centre = nn.Parameter(first), nn.Parameter(torch.zeros(width)) if fitted else None
        self.log_scale = None if log_scale is None else nn.Parameter(torch.tensor([log_scale]))

    def group_of(self, name: str) -> str:
        return FITTED if self.centre is not None and name in ("head.projection", "head.centre") else ""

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
