"""Labels spread from a few examples to the unlabelled texts around them, on frozen vectors.

Each round assigns the texts softly to the classes' centres, smooths that over a graph of nearest neighbours, and moves
the centres. A class's guesses together count for a few examples at most, so they fade as real labels grow.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

NEIGHBOURS, HOPS = 10, 2
BLOCK = 1024  # texts whose cosines with all others are held at once
# A text's cosine with its centre: as it is, and over its cosine with its neighbours. Topics and intents pass both.
# Emotions do not, since their texts cluster by topic, and the centres would drift there.
LEAST_FIT, LEAST_TIGHTNESS = 0.28, 0.66
DISTINCT = 0.9  # from this tightness on, the clusters' sizes tell those of the classes
LEAST_TO_BALANCE = 1000  # texts
FEW = 3  # examples of a class; with more, its guesses count for less
LEAST_BEST = 0.4  # of weights; a class that the texts lack takes little from the others
LEAST_WEIGHT = 0.3  # for a guess to be trained on
EVEN = 0.35  # the sizes' deviation over their mean, beyond that of a random draw


@dataclass(frozen=True)
class Method:
    rounds: int
    worth: float
    """Of a class's guesses together, in labelled examples."""
    pull: float = 0
    """How fast a text's weight falls with its distance from the class's examples."""
    evenness: float = 0
    """From 0 to 1: how far the classes are pressed towards equal shares of the texts."""
    sharpness: float = 30
    """The logit of a cosine of 1."""
    from_neighbours: float = 0.5

    @property
    def is_balanced(self) -> bool:
        return self.evenness == 1


FREE = Method(rounds=8, worth=4, sharpness=20, from_neighbours=0.7)
"""Shows whether the texts cluster by class, and how evenly."""
CAREFUL = Method(rounds=3, worth=2, pull=4, evenness=0.5)
"""A rare class keeps to the texts near its examples, and does not drift to a common one or to texts of no class."""
BALANCED = Method(rounds=12, worth=8, evenness=1)


@dataclass
class Spread:
    origin: Tensor
    """[width]: what all texts have in common. The centres are directions from there."""
    centres: Tensor
    """[classes, width], of unit length."""
    chances: Tensor
    """[texts, classes]"""
    trust: Tensor
    """[texts], up to 1. It is 0 for a text that is near no class, or between several."""
    is_balanced: bool


class Cloud:
    """The unlabelled texts' vectors, and who neighbours whom."""

    def __init__(self, vectors: Tensor) -> None:
        self.origin = vectors.mean(0)
        self.vectors = units = F.normalize(vectors - self.origin)
        size, count = len(units), min(NEIGHBOURS, len(units) - 1)
        nearest = [(block @ units.T).topk(count + 1) for block in units.split(BLOCK)]
        self.closeness = torch.cat([found.values[:, 1:] for found in nearest]).mean().item()
        pairs = torch.arange(size).repeat_interleave(count), torch.cat([x.indices[:, 1:] for x in nearest]).flatten()
        # Both ways, so a mutual neighbour counts twice.
        sources, targets = torch.cat(pairs), torch.cat(pairs[::-1])
        self._degrees = torch.bincount(sources, minlength=size)
        self._neighbours = targets[sources.argsort(stable=True)]

    def spread(self, examples: Tensor, labels: Tensor, classes: int) -> Spread | None:
        """From [examples, width] and their labels. None where the texts do not cluster by class."""
        sums = torch.zeros(classes, len(self.origin)).index_add_(0, labels, F.normalize(examples - self.origin))
        fading = (FEW / torch.bincount(labels, minlength=classes)).clamp(max=1)
        fits, assigned = (self.vectors @ self._cluster(sums, FREE, 1).centres.T).max(1)
        fit, sizes = fits.mean().item(), torch.bincount(assigned, minlength=classes).float()
        if fit < max(LEAST_FIT, LEAST_TIGHTNESS * self.closeness):
            return None
        is_even = bool(sizes.var() - sizes.mean() < (EVEN * sizes.mean()) ** 2)
        is_clear = fit >= DISTINCT * self.closeness and len(assigned) >= max(LEAST_TO_BALANCE, NEIGHBOURS * classes)
        return self._cluster(sums, BALANCED if is_even and is_clear else CAREFUL, fading)

    def _cluster(self, sums: Tensor, method: Method, fading: Tensor | float) -> Spread:
        is_known = sums.any(1)  # a class may have no example and no name
        centres, shifts = F.normalize(sums), torch.zeros(len(sums))
        cosines = self.vectors @ centres.T
        nearness = (method.pull * (cosines - cosines.max(0).values)).exp()
        for _ in range(method.rounds):
            logits = method.sharpness * self.vectors @ centres.T + is_known.float().log()
            for _ in range(3 if method.evenness else 0):  # Sinkhorn's scaling
                shares = len(sums) * (logits + shifts).softmax(1).mean(0)
                shifts = method.evenness * (shifts - shares.clamp(min=1e-9).log())
            weights = self._smoothed((logits + shifts).softmax(1), method.from_neighbours).square() * nearness
            if method.is_balanced:
                weights = F.normalize(weights, p=1)
            else:  # a class's best text counts in full, unless even that is doubtful
                weights = weights / weights.max(0).values.clamp(min=LEAST_BEST)
            share = (method.worth / weights.sum(0)).clamp(max=1) * fading
            centres = F.normalize(sums + (weights * share).T @ self.vectors)
        trust = (weights * fading).sum(1).clamp(max=1) * (weights.max(1).values >= LEAST_WEIGHT)
        return Spread(self.origin, centres, F.normalize(weights, p=1), trust, method.is_balanced)

    def _smoothed(self, own: Tensor, from_neighbours: float) -> Tensor:
        chances, starts = own, self._degrees.cumsum(0) - self._degrees
        for _ in range(HOPS):
            chances = own.lerp(F.embedding_bag(self._neighbours, chances, starts, mode="mean"), from_neighbours)
        return chances
