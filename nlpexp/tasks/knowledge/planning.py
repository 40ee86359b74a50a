"""What the knowledge task decides for the user."""

from collections.abc import Iterator
from dataclasses import dataclass

from nlpexp.config.plan import Decision
from nlpexp.models.profile import ModelProfile
from nlpexp.tasks.knowledge.settings import KnowledgeSettings


@dataclass(frozen=True, kw_only=True)
class GraphProfile:
    triples: int = 0
    has_vectors: bool = False


def plan_knowledge(settings: KnowledgeSettings, graph: GraphProfile, model: ModelProfile) -> Iterator[Decision]:
    if settings.injects and settings.infusion_layer is None:
        reason = f"neighbours are fed in after five sixths of the model's {model.layers} layers"
        yield Decision("task.infusion_layer", max(1, model.layers * 5 // 6), reason)
    if settings.needs_vectors and graph.has_vectors:
        yield Decision("entity_vectors", "given", "dataset.vectors has them")
    elif settings.needs_vectors:
        reason = f"there is no dataset.vectors, so they are first learned from the {graph.triples:,} triples"
        yield Decision("entity_vectors", "TransR", reason)
