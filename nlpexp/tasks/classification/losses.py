"""Classification's usual loss. Each term is a sum, so that weights keep it independent of how an update is divided."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.models.tokens import moved
from nlpexp.tasks.classification.labels import LabelSpace, number_of
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.guesses import GUESS, MixedTargets

Loss = Callable[[Tensor, Tensor], Tensor]
Targets = Tensor | MixedTargets


def summed_loss(space: LabelSpace, logits: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    if space.problem == "regression":
        return F.mse_loss(logits, targets, reduction="sum")
    weights = None
    if space.weights:  # the whole vocabulary is one more column
        weights = moved(torch.tensor([*space.weights, 1][: logits.shape[1]], dtype=logits.dtype), logits.device)
    if space.is_exclusive:
        return F.cross_entropy(logits, targets, weights, reduction="sum", label_smoothing=smoothing)
    targets = targets * (1 - smoothing) + smoothing / 2  # each label is a choice between two
    return F.binary_cross_entropy_with_logits(logits, targets, pos_weight=weights, reduction="sum")


def loss_at_chance(space: LabelSpace, train: Sequence[Text]) -> float:
    """Of the best answer that ignores the text, without smoothing."""
    from scipy.stats import entropy

    if space.problem == "regression":
        return float(np.var(list(map(number_of, train))))
    counts = np.array(list(space.counts(train).values()))
    present = counts * (space.weights or 1)
    if space.is_exclusive:
        return float(entropy(present))
    sides = np.stack([present, len(train) - counts])
    return float(np.mean(entropy(sides) * sides.sum(0) / len(train)))


@dataclass(frozen=True)
class LossTerms:
    loss: Loss
    margin: float = 0
    """By how many logits the right class should lead."""
    softening: float = 1
    """The temperature at which a teacher's chances are learned (Hinton et al., 2015)."""

    @property
    def names(self) -> list[str]:
        return ["label", "margin"] if self.margin else ["label"]

    def softened(self, chances: np.ndarray) -> np.ndarray:
        if self.softening == 1:
            return chances
        return (roots := chances ** (1 / self.softening)) / roots.sum()

    def __call__(self, logits: Tensor, targets: Targets) -> dict[str, Tensor]:
        if isinstance(targets, MixedTargets):
            real, is_one_class = len(targets.answers), targets.answers.ndim == 1
            if is_one_class:  # the factor keeps the gradients as large as without softening
                guess = self.softening**2 * targets.loss(logits / self.softening)
            else:
                guess = self.loss(logits[real:], targets.chances)
            return self(logits[:real], targets.answers) | {GUESS: guess}
        terms = {"label": self.loss(logits, targets)}
        if self.margin:
            handicapped = logits - self.margin * torch.zeros_like(logits).scatter_(1, targets[:, None], 1)
            terms["margin"] = self.loss(handicapped, targets)
        return terms
