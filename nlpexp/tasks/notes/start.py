"""The projection and an encoder's heads start as the best fit to the untuned model's features.

That takes one pass over the notes, after which every note can be every other's negative.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.models.heads.fitting import minimize
from nlpexp.models.memory import in_parts
from nlpexp.tasks.notes.records import Content

NOTES = 3000
# These two give their values for few notes, whose variances are unsure, and for enough of them.
DAMPING = (0.25, 0.4)  # the power of its variance by which a direction is divided; 0.5 would make all alike
SHRINKAGE = (0.1, 0.02)  # of the mean variance; it keeps directions that few notes span from being blown up
ENOUGH_NOTES = 2.5  # for each dimension
STEPS, RATE, SCALE = 10, 2e-3, 8.0  # more of any fits the training links at the cost of all others
NAME_SCALE, PENALTY, ITERATIONS = 15.0, 0.03, 40


@torch.no_grad()
def features_of(
    sequences: Sequence[list[int]], run: Callable[[Sequence[list[int]]], Tensor], batch_tokens: int
) -> Tensor:
    """Of unit length, in order. No setting changes the batches, or so the rounding."""
    order, batches = np.argsort(list(map(len, sequences)), kind="stable"), defaultdict(list)
    for index, done in zip(order, np.cumsum([len(sequences[index]) for index in order]), strict=True):
        batches[done // batch_tokens].append(sequences[index])
    found = torch.cat([part.float().cpu() for batch in batches.values() for part in in_parts(run, batch)])
    return F.normalize(found[np.argsort(order)].double())


def fit_projection(
    features: Tensor,
    notes: Sequence[Content],
    known: Collection[frozenset[str]],
    dimensions: int,
    *,
    whiten: bool,
    parts: int = 1,
) -> dict[str, Tensor]:
    """A model that was not trained to embed has a few directions that drown the rest, so those are damped first.

    Features that are joined from equally wide `parts` vary equally in each afterwards.
    """
    centre = features.mean(0) * (1 - 1 / len(features))  # so that not even a lone note becomes zero
    features, width = features - centre, features.shape[1]
    spreads = features.unflatten(1, (parts, -1)).norm(dim=(0, 2)).clamp(min=1e-6)
    balance = (spreads.mean() / spreads).repeat_interleave(width // parts)
    power, shrinkage = (np.interp(len(features) / width, (0, ENOUGH_NOTES), ends) for ends in (DAMPING, SHRINKAGE))
    variances, axes = _principal(features * balance, shrinkage)
    projection = axes * (variances / variances.median()) ** (-power if whiten else 0.0) @ axes.T * balance
    projection = _contrasted(features @ projection.T, notes, known) @ projection
    if dimensions != width:  # last, since along the principal axes Adam's equal steps would mostly fit noise
        main = _principal(features @ projection.T, shrinkage)[1].flip(1)[:, :dimensions].T
        projection = F.pad(main * main.sum(1, keepdim=True).sign(), (0, 0, 0, dimensions - len(main))) @ projection
    return {"head.centre": centre, "head.projection": projection}


def _principal(features: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """Rising variances, relative to their mean, and their axes as columns."""
    spread, width = features.T @ features, features.shape[1]
    spread = spread * width / spread.trace().clamp(min=1e-12)
    # The slight slope orders the directions in which no note varies.
    return torch.linalg.eigh(spread + torch.linspace(1.01, 1, width).diag() * shrinkage)


def _contrasted(vectors: Tensor, notes: Sequence[Content], known: Collection[frozenset[str]]) -> Tensor:
    """A square matrix near the identity, under which each note finds its partners sooner."""
    place = {note.key: index for index, note in enumerate(notes)}
    linked = torch.zeros(len(notes), len(notes), dtype=vectors.dtype)
    for pair in known:
        if len(pair) == 2 and pair <= place.keys():
            a, b = (place[key] for key in pair)
            linked[a, b] = linked[b, a] = 1
    wanted, weight = F.normalize(linked, p=1), torch.eye(vectors.shape[1], dtype=vectors.dtype, requires_grad=True)
    # With the usual epsilon, Adam would make whole steps of rounding errors.
    optimizer = torch.optim.Adam([weight], RATE, eps=1e-5)
    with torch.enable_grad():
        for _ in range(STEPS if linked.any() else 0):
            units = F.normalize(vectors @ weight.T)
            optimizer.zero_grad()
            F.cross_entropy((SCALE * units @ units.T).fill_diagonal_(-1e4), wanted).backward()
            optimizer.step()
    return weight.detach()


def fit_labels(features: Tensor, names: Tensor, truth: Tensor, old: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """Weights and biases for [notes, labels] `truth`. The first labels start from `old`, and the rest from their names.

    Most tags have only a few notes, so the penalty pulls a row towards its start, and not towards zero.
    """
    kept, counts = len(old[0]), truth.sum(0)
    # The penalty should weigh the same for a model whose features all lie close together.
    centre = features.mean(0) * (1 - 1 / len(features))
    spread = (features - centre).norm(dim=1).mean()
    features, names = (features - centre) / spread, F.normalize(names - centre)
    old, wanted = (spread * old[0], old[1] + old[0] @ centre), F.normalize(truth, p=1)
    change = torch.zeros_like(names, requires_grad=True)
    scales = torch.tensor([NAME_SCALE, 0.5], dtype=names.dtype, requires_grad=True)
    usual = scales.detach().clone()

    def fitted() -> tuple[Tensor, Tensor]:
        weight = torch.cat([old[0], scales[0] * names[kept:]]) + change
        return weight, torch.cat([old[1], scales[1] * counts[kept:].clamp(min=1).log()])

    def objective() -> Tensor:
        loss = F.cross_entropy(F.linear(features, *fitted()), wanted, reduction="sum")
        return loss + PENALTY * (change.square().sum() + (scales - usual).square().sum())

    minimize(objective, [change, scales], iterations=ITERATIONS)
    weight, bias = (part.detach() for part in fitted())
    return weight / spread, bias - weight @ centre / spread
