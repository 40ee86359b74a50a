"""From the untuned model's features to a head that has heard the unlabelled texts, and to guesses for them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from nlpexp.data.cache import Example, Examples
from nlpexp.tasks.classification.head_start import PROTOTYPE_SCALE
from nlpexp.tasks.classification.unlabelled.spreading import Cloud
from nlpexp.tasks.guesses import guessed
from nlpexp.tasks.shapes import Guesses

Features = Callable[[Sequence[Example]], Tensor]


class Guesser:
    """Serves a run and its folds. It keeps only what no label has touched."""

    def __init__(self, unlabelled: Examples, features: Features) -> None:
        self._examples = _by_length(unlabelled)
        vectors = features(self._examples)
        self._cloud = Cloud(vectors)
        self._scale = PROTOTYPE_SCALE / (vectors - self._cloud.origin).norm(dim=1).mean()

    def guess(self, train: Examples, features: Features, classes: int, last_layer: str) -> Guesses:
        examples = _by_length(train)
        labels = torch.tensor([int(example["target"]) for example in examples])
        if (spread := self._cloud.spread(features(examples), labels, classes)) is None:
            return Guesses(remark="The unlabelled texts do not cluster by class, so they are not used.")
        weight = self._scale * spread.centres
        chances, trust = spread.chances.numpy()[:, None], spread.trust.numpy()[:, None]
        kept = [guessed(one, chances[at], trust[at]) for at, one in enumerate(self._examples) if trust[at, 0]]
        sizes = "about equal" if spread.is_balanced else "unequal or unclear"
        return Guesses(
            start={f"{last_layer}.weight": weight, f"{last_layer}.bias": -weight @ spread.origin},
            examples=kept,
            remark=f"{len(kept):,} of the unlabelled texts got a guess to train on. Their classes' sizes look {sizes}.",
        )


def _by_length(examples: Examples) -> list[Example]:
    return examples.take(examples.lengths.argsort(kind="stable"))
