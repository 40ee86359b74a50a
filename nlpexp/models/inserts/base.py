"""What a task can add to a model's layers, and hand on to the runs that are built on its own."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor, nn

from nlpexp.data.graph.linking import Linker
from nlpexp.models.tokens import Tokens


class Insert(nn.Module, ABC):
    """A module that changes the hidden states after one layer."""

    layer: int
    """Counted from 1. The tokens' embeddings are 0."""

    @abstractmethod
    def for_pass(self, tokens: Tokens, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """The change of one pass's [rows, width] states. `rows` has the row of each token."""


class Extension(ABC):
    """All that a run brings beside its Hugging Face model, when it is another run's `model.name`."""

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes when examples would be encoded differently."""

    @property
    def linker(self) -> Linker | None:
        """Finds the names that the inserts want to be told of, as `Tokens.links`."""
        return None

    @abstractmethod
    def inserts(self, config: Any) -> dict[str, Insert]:
        """New, by their names in the backbone, for a model with this Hugging Face config."""
