"""What suggested rows give: `python -m experiments.unlabelled.curves SET [--draws N]`.

It calls the product's choosing under a linear head on frozen vectors, and tunes no encoder.
"""

import argparse
from collections.abc import Callable, Iterator
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from experiments.unlabelled.vectors import FILES, Embedded, Rows, embedded
from nlpexp.inference.suggesting import Wish, choose
from nlpexp.io.escaping import markdown_table
from nlpexp.models.heads.fitting import minimize
from nlpexp.tasks.classification.head_start import PROTOTYPE_SCALE

FIRST_SHOTS = 2
# The rows that each round adds, the rounds, and the sizes of random samples.
ROUNDS = {"clinc150": (200, 5, (700, 1300, 1800, 2400)), "other": (100, 6, (200, 400, 600, 800, 1200))}
PENALTY, ITERATIONS = 0.1, 30

Line = tuple[tuple[str, ...], float]
"""A row's first cells, and one draw's accuracy."""


def shots_of(rows: Rows, shots: int, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first so many of each class in this order, and the others."""
    labels, is_taken = rows.labels.numpy()[order], np.zeros(len(order), bool)
    for label in np.unique(labels):
        is_taken[np.flatnonzero(labels == label)[:shots]] = True
    return order[is_taken], order[~is_taken]


def with_names(data: Embedded, at: np.ndarray) -> tuple[Tensor, Tensor]:
    return torch.cat([data.train.vectors[at], data.names.vectors]), torch.cat(
        [data.train.labels[at], data.names.labels]
    )


def class_means(vectors: Tensor, labels: Tensor, classes: int) -> Tensor:
    return F.normalize(torch.zeros(classes, vectors.shape[1]).index_add_(0, labels, F.normalize(vectors)))


def accuracy(data: Embedded, logits: Tensor) -> float:
    return (logits.argmax(1) == data.test.labels).float().mean().item()


def linear_head(data: Embedded, at: np.ndarray) -> Callable[[Tensor], Tensor]:
    """It starts from the classes' means, as a run's does, and is held near them."""
    vectors, labels = with_names(data, at)
    units, start = F.normalize(vectors), PROTOTYPE_SCALE * class_means(vectors, labels, data.classes)
    change = torch.zeros_like(start, requires_grad=True)

    def objective() -> Tensor:
        return (
            F.cross_entropy(units @ (start + change).T, labels, reduction="sum") + PENALTY * change.square().sum() / 2
        )

    minimize(objective, [change], iterations=ITERATIONS)
    return lambda others: F.normalize(others) @ (start + change.detach()).T


def curves(name: str, draw: int) -> Iterator[Line]:
    data, (step, rounds, sizes) = embedded(name), ROUNDS.get(name, ROUNDS["other"])
    taken, rest = shots_of(data.train, FIRST_SHOTS, np.random.default_rng(draw).permutation(len(data.train)))
    for size in sizes:
        head = linear_head(data, np.append(taken, rest[: size - len(taken)]))
        yield (str(size), "at random"), accuracy(data, head(data.test.vectors))
    for number in range(rounds + 1):
        head = linear_head(data, taken)
        yield (str(len(taken)), "by suggest"), accuracy(data, head(data.test.vectors))
        if number < rounds:
            best = head(data.train.vectors[rest]).softmax(1).topk(2).values.numpy()
            wish = Wish(k=step - len(taken) % 100)  # to round sizes
            places = choose(data.train[rest].texts, 1 - (best[:, 0] - best[:, 1]), wish)[0]
            taken, rest = np.append(taken, rest[places]), np.delete(rest, places)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=FILES)
    parser.add_argument("--draws", type=int, default=3)
    asked = parser.parse_args()
    found = dict[tuple[str, ...], list[float]]()
    for cells, score in (line for draw in range(asked.draws) for line in curves(asked.set, draw)):
        found.setdefault(cells, []).append(score)
    lines = [[*cells, f"{fmean(some):.3f}", ", ".join(f"{one:.3f}" for one in some)] for cells, some in found.items()]
    print(markdown_table([["Labels", "Chosen", "Accuracy", "Each draw"], *lines]))
