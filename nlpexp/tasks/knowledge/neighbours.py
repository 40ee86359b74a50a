"""The candidates of masked neighbour modelling, and how well a neighbour is ranked among all of its type."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nlpexp.data.graph.tables import NONE, Knowledge

RANKINGS = ("neighbour", "frequency", "prior")
SHOWN = 5


@dataclass
class Candidates:
    """A row for each true neighbour. Column 0 is that neighbour, and the rest are negatives."""

    mentions: np.ndarray
    kinds: np.ndarray
    entities: np.ndarray
    corrections: np.ndarray
    """-log Q, or -inf for a negative that is a right answer too."""


class Neighbours:
    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge, self.graph = knowledge, knowledge.graph
        types, weights = self.graph.types, knowledge.counts + 1
        self._by_type = np.argsort(types, kind="stable")
        self._running = np.cumsum(weights[self._by_type])
        self._totals = np.bincount(types, weights).astype(np.int64)
        self._corrections = -np.log(weights / self._totals[types]).astype(np.float32)

    def draw(self, entities: np.ndarray, negatives: int, rng: np.random.Generator) -> Candidates:
        """Negatives have the true neighbour's type, and come up as often as the corpus mentions them."""
        table = self.knowledge.neighbours[entities]
        mentions, slots = np.nonzero(table[..., 1] != NONE)
        kinds, true = table[mentions, slots].astype(np.int64).T
        types = self.graph.types[true][:, None]
        points = (np.cumsum(self._totals) - self._totals)[types] + rng.integers(
            self._totals[types], size=(len(true), negatives)
        )
        chosen = np.concatenate([true[:, None], self._by_type[np.searchsorted(self._running, points, "right")]], 1)
        right = self.graph.has_edge(entities[mentions][:, None], kinds[:, None], chosen)
        right[:, 0] = False
        return Candidates(mentions, kinds, chosen, np.where(right, np.float32(-np.inf), self._corrections[chosen]))

    def kinds_of(self, entity: int) -> list[int]:
        return sorted(set(self.knowledge.neighbours[entity, :, 0].tolist()) - {NONE})

    @cached_property
    def _priors(self) -> dict[int, np.ndarray]:
        """For each kind of edge, how often each entity was its answer in the training corpus."""
        (kinds, targets), counts = self.knowledge.neighbours.T, self.knowledge.counts
        weights = np.broadcast_to(counts, kinds.shape)
        return {
            kind: np.bincount(targets[kinds == kind], weights[kinds == kind], len(counts)).astype(np.float32)
            for kind in set(np.unique(kinds).tolist()) - {NONE}
        }

    def judge(self, entity: int, kind: int, scores: np.ndarray) -> tuple[dict[str, Any], dict[str, list[float]]]:
        """The best guesses, and the filtered rank of each listed neighbour under the model and two baselines."""
        graph, listed = self.graph, self.knowledge.neighbours[entity]
        true = listed[listed[:, 0] == kind, 1]
        fitting = np.flatnonzero(np.isin(graph.types, graph.types[true]))
        best = fitting[np.argsort(-scores[fitting], kind="stable")[:SHOWN]]
        guess = {"relation": graph.relations[kind // 2], "as": "head" if kind % 2 else "tail"}
        wrong = np.ones(len(scores), bool)
        wrong[graph.targets(entity, kind)] = False
        ranks: dict[str, list[float]] = {name: [] for name in RANKINGS}
        for target in true:
            rivals = wrong & (graph.types == graph.types[target])
            for name, values in zip(RANKINGS, (scores, self.knowledge.counts, self._priors[kind]), strict=True):
                above, level = (
                    np.count_nonzero(rivals & compare(values, values[target])) for compare in (np.greater, np.equal)
                )
                ranks[name].append(1 + int(above) + int(level) / 2)
        return guess | {"entities": [graph.entities[index] for index in best]}, ranks
