"""Each entity's best direct neighbours, by personalised PageRank (SMedBERT's PEPR) or by one global PageRank.

PEPR iterates `V <- (1 - a) A V + a P` for every entity, which is too slow for a large graph. It is linear, though: the
part that comes from V's start and from P's even share is the same for all entities. Only the mass that P puts on the
entity itself is pushed through the graph, and amounts too small to matter are not pushed further.
"""

import numpy as np
from scipy import sparse

from nlpexp.data.graph.tables import NONE, Graph

RESTART = 0.15
ITERATIONS = 10
PUSHES = 3e8  # in one iteration, over all entities; a graph of ten thousand entities stays all but exact
BLOCK_PUSHES = 1e7


def _walk(graph: Graph) -> sparse.csr_array:
    """Row i holds the chances of a step from i to each of its neighbours."""
    edges, size = graph.edges(), len(graph.entities)
    linked = sparse.csr_array((np.ones(len(edges), bool), (edges[:, 0], edges[:, 2])), shape=(size, size))
    degrees = np.diff(linked.indptr)
    return sparse.csr_array((1 / np.repeat(degrees, degrees), linked.indices, linked.indptr), shape=linked.shape)


def _iterate(walk: sparse.csr_array, start: np.ndarray, restart: float, iterations: int) -> np.ndarray:
    for _ in range(iterations):
        start = (1 - RESTART) * (start @ walk) + RESTART * restart
    return start


def pagerank(graph: Graph) -> np.ndarray:
    size = len(graph.entities)
    return _iterate(_walk(graph), np.full(size, 1 / size), 1 / size, 100)


def personalised(graph: Graph, counts: np.ndarray, passages: int, edges: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For each of `edges`, which are sorted by source, its target's score as seen from a source that is `wanted`."""
    walk, size = _walk(graph), len(graph.entities)
    total = 2 - 1 / size  # of P: 1 on the entity, and 1 / size on each other
    start = np.where(counts > 0, counts / max(1, counts.sum()), 1 / passages)
    scores = _iterate(walk, start, 1 / size / total, ITERATIONS)[edges[:, 2]]

    sources, degrees = np.flatnonzero(wanted), np.diff(walk.indptr)
    least = len(sources) / PUSHES  # for each edge that it would be pushed along
    rows = max(1, int(BLOCK_PUSHES / min(1 / max(least, 1e-12), walk.nnz)))
    for first in range(0, len(sources), rows):
        block = sources[first : first + rows]
        leaving = np.arange(*np.searchsorted(edges[:, 0], [block[0], block[-1] + 1]))
        leaving = leaving[wanted[edges[leaving, 0]]]
        mass, direct = walk[block], walk[block] != 0
        reached = sparse.csr_array(mass.shape)
        for step in range(1, ITERATIONS):
            mass = (1 - RESTART) * mass
            reached += mass.multiply(direct)
            mass.data[mass.data < least * degrees[mass.indices]] = 0
            mass.eliminate_zeros()
            mass = mass @ walk if step + 1 < ITERATIONS else mass
        found = reached[np.searchsorted(block, edges[leaving, 0]), edges[leaving, 2]]
        scores[leaving] += RESTART * (1 - 1 / size) / total * found
    return scores


def best_neighbours(
    graph: Graph, count: int, counts: np.ndarray, passages: int, scores: np.ndarray | None = None
) -> np.ndarray:
    """[entities, count, 2]. With `scores`, one for each entity, the ranking is global. Ties go to the lower id."""
    edges = graph.edges()
    edges = edges[(edges[:, 0] != edges[:, 2])]
    edges = edges[np.argsort(edges[:, 0], kind="stable")]
    degrees = np.bincount(edges[:, 0], minlength=len(graph.entities))
    # An entity that keeps all its neighbours needs no ranking of its own.
    worth = personalised(graph, counts, passages, edges, degrees > count) if scores is None else scores[edges[:, 2]]
    edges = edges[np.lexsort((edges[:, 1], edges[:, 2], -worth.round(14), edges[:, 0]))]
    places = np.arange(len(edges)) - np.repeat(np.cumsum(degrees) - degrees, degrees)
    table, kept = np.full((len(graph.entities), count, 2), NONE, np.int32), places < count
    table[edges[kept, 0], places[kept]] = edges[kept, 1:]
    return table
