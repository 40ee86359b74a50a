"""Training on guessed answers: soft targets with weights, in a loss term of their own.

The term is divided by its own count, so guesses weigh at most as much as the real answers of an update, however many
they are. Whatever makes the guesses, it marks examples with `guessed`, and the loop adds some to each update.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example
from nlpexp.models.tokens import moved

GUESS = "guess"
"""The term's name."""


def guessed(example: Example, chances: np.ndarray, weights: np.ndarray) -> Example:
    """With [items, labels] chances and [items] weights from 0 to 1. An item, a text or a word, has a row of logits."""
    return example | {"chances": chances.astype(np.float32).ravel(), "weights": weights.astype(np.float32)}


def is_guessed(example: Example) -> bool:
    return "chances" in example


@dataclass
class MixedTargets:
    """Of a batch whose first items have real answers, and whose others have guesses. Either part may be empty."""

    answers: Tensor
    chances: Tensor
    weights: Tensor

    @classmethod
    def of(cls, answers: Tensor, examples: Sequence[Example], labels: int) -> "MixedTargets":
        """`examples` are the guessed ones."""
        chances, weights = (
            torch.from_numpy(np.concatenate([np.empty(0, np.float32), *(example[key] for example in examples)]))
            for key in ("chances", "weights")
        )
        return cls(answers, chances.view(len(weights), labels), weights)

    def to(self, device: torch.device) -> "MixedTargets":
        return MixedTargets(*(moved(part, device) for part in (self.answers, self.chances, self.weights)))

    def loss(self, logits: Tensor) -> Tensor:
        """From all items' logits: the weighted sum of the guesses' divergences, which is 0 where the model agrees."""
        divergences = F.kl_div(logits[len(self.answers) :].log_softmax(1), self.chances, reduction="none")
        return (divergences.sum(1) * self.weights).sum()
