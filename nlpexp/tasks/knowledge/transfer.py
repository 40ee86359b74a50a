"""Under `init_from` with another graph, the rows of entities, of relations and of types go by name."""

import logging

from torch import Tensor

from nlpexp.data.graph.tables import Graph
from nlpexp.tasks.knowledge.batches import PLACES

log = logging.getLogger(__name__)


def carry_rows(name: str, old: Tensor, new: Tensor, before: Graph, graph: Graph) -> Tensor | None:
    """None for a weight that has no such rows."""
    if name.startswith("heads.tag."):
        joined = new.clone()
        joined[0] = old[0]
        for type_name, rows in zip(graph.type_names, joined[1:].split(PLACES), strict=True):
            if type_name in before.type_names:
                rows.copy_(old[1:].split(PLACES)[before.type_names.index(type_name)])
        return joined
    kind = "entities" if name.endswith("entities.weight") else "relations" if name.endswith(".products") else None
    if kind is None or old.shape[1:] != new.shape[1:]:
        return None
    names, row_of = getattr(graph, kind), {key: row for row, key in enumerate(getattr(before, kind))}
    places, joined = [place for place, key in enumerate(names) if key in row_of], new.clone()
    joined[places] = old[[row_of[names[place]] for place in places]]
    log.info("Of %d %s, %d keep what init_from has learned", len(names), kind, len(places))
    return joined
