"""TransR (Lin et al., AAAI 2015): a true triple has a low energy `|head M_r + v_r - tail M_r|`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlpexp.data.graph.tables import Graph

BATCH = 1024
MARGIN = 0.5
RATE = 0.01
HELD_OUT_SHARE, MAX_HELD_OUT = 0.02, 1000


class TransR(nn.Module):
    def __init__(self, entities: int, relations: int, width: int) -> None:
        super().__init__()
        self.entities = nn.Embedding.from_pretrained(torch.randn(entities, width) / width**0.5, False, sparse=True)
        self.relations = nn.Parameter(torch.randn(relations, width) / width**0.5)
        self.maps = nn.Parameter(torch.eye(width).repeat(relations, 1, 1))

    def vectors(self, ids: Tensor) -> Tensor:
        return F.normalize(self.entities(ids), dim=-1)

    def energies(self, ends: Tensor, relations: Tensor) -> Tensor:
        """[triples, versions] for [triples, versions, 2] heads and tails. `relations` is sorted."""
        vectors = self.vectors(ends)
        kinds, sizes = relations.unique_consecutive(return_counts=True)
        parts = (vectors[..., 0, :] - vectors[..., 1, :]).split(sizes.tolist())
        # Each map is scaled to the size of the identity, or growing it would be the easiest way to meet the margin.
        moved = [part @ self.map(kind) + self.relations[kind] for part, kind in zip(parts, kinds.tolist(), strict=True)]
        return torch.cat(moved).norm(dim=-1)

    def map(self, relation: int) -> Tensor:
        return self.maps[relation] * (self.maps.shape[1] ** 0.5 / self.maps[relation].norm())


def train_transr(graph: Graph, width: int, epochs: int) -> dict[str, np.ndarray]:
    """The vectors and maps, and the filtered `ranks` of both ends of some triples that were held out."""
    rng, size = np.random.default_rng(0), len(graph.entities)
    triples = graph.triples[rng.permutation(len(graph.triples))].astype(np.int64)
    held, triples = np.split(triples, [min(MAX_HELD_OUT, int(np.ceil(HELD_OUT_SHARE * (len(triples) - 1))))])
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(0)
        model = TransR(size, len(graph.relations), width)
        optimizers = [
            torch.optim.SparseAdam(model.entities.parameters(), RATE),
            torch.optim.Adam([model.relations, model.maps], RATE / 3),
        ]
        for _ in range(epochs):
            for chosen in np.array_split(rng.permutation(len(triples)), -(-len(triples) // BATCH)):
                batch = triples[chosen[np.argsort(triples[chosen, 1], kind="stable")]]
                ends = np.repeat(batch[:, None, ::2], 2, axis=1)
                ends[np.arange(len(batch)), 1, rng.integers(2, size=len(batch))] = rng.integers(size, size=len(batch))
                true, corrupted = model.energies(torch.from_numpy(ends), torch.from_numpy(batch[:, 1])).T
                (MARGIN + true - corrupted).relu().mean().backward()
                for optimizer in optimizers:
                    optimizer.step()
                    optimizer.zero_grad()
    with torch.no_grad():
        maps = torch.stack([model.map(relation) for relation in range(len(graph.relations))])
        vectors = {"entities": model.vectors(torch.arange(size)), "relations": model.relations.detach(), "maps": maps}
    arrays = {name: tensor.numpy() for name, tensor in vectors.items()}
    return arrays | {"ranks": filtered_ranks(graph, held, **arrays)}


def filtered_ranks(
    graph: Graph, triples: np.ndarray, *, entities: np.ndarray, relations: np.ndarray, maps: np.ndarray
) -> np.ndarray:
    """Of each tail and each head among all entities, other true answers left out."""
    ranks = []
    for relation in np.unique(triples[:, 1]).tolist():
        projected = entities @ maps[relation]
        squares = np.square(projected).sum(1)
        for head, _, tail in triples[triples[:, 1] == relation].tolist():
            for back, (source, target) in enumerate([(head, tail), (tail, head)]):
                energies = squares - 2 * projected @ (projected[source] + (1 - 2 * back) * relations[relation])
                true_energy = energies[target]
                energies[graph.targets(source, 2 * relation + back)] = np.inf
                ranks.append(1 + np.count_nonzero(energies <= true_energy))
    return np.array(ranks, np.int64)
