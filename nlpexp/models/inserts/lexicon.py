"""A lexicon's matches as an input: each mark of a token adds a learned vector to its embedding."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from nlpexp.models.inserts.base import Insert
from nlpexp.models.tokens import Tokens, moved


def features_of(marks: np.ndarray) -> Tensor:
    """[tokens, kinds] bytes to [tokens, features] zeros and ones."""
    return torch.from_numpy(np.unpackbits(marks, axis=1, bitorder="little"))


class LexiconInput(Insert):
    """Below every layer, so that all of an adapter can use it. Untrained, it changes nothing."""

    layer = 0

    def __init__(self, features: int, width: int) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.zeros(features, width))

    def for_pass(self, tokens: Tokens, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        if tokens.marks is None:  # the untuned model is being asked
            return lambda hidden: hidden
        features, places = (moved(x, tokens.ids.device) for x in (features_of(tokens.marks), torch.from_numpy(rows)))
        return lambda hidden: hidden.index_add(0, places, self(features).to(hidden.dtype))

    def forward(self, features: Tensor) -> Tensor:
        return features.to(self.vectors.dtype) @ self.vectors
