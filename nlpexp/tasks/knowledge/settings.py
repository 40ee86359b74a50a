"""The keys of the knowledge task, and the loss terms that they turn on."""

from dataclasses import dataclass
from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from nlpexp.tasks.shapes import Share


@dataclass(kw_only=True)
class KnowledgeSettings:
    knowledge: bool = True
    """False turns off all that needs the graph, whatever the switches below say."""
    min_characters: NonNegativeInt = 0
    min_chinese_share: Share = 0.0

    mask_share: Share = 0.15
    max_masked: PositiveInt = 72
    whole_words: bool = True
    whole_mentions: bool = True
    sentence_order: bool = True
    common_masks: bool = True
    """Tokens and order are scored under the masks of a run without a graph, so that the two can be compared."""

    neighbours: PositiveInt = 10
    ranking: Literal["personalised", "global"] = "personalised"
    graph_width: PositiveInt = 100
    transr_epochs: NonNegativeInt = 50

    infusion: bool = True
    infusion_layer: PositiveInt | None = None
    type_attention: bool = True
    node_attention: bool = True
    gate: bool = True
    inject_share: Share = 0.5

    neighbour_weight: NonNegativeFloat = 2.0
    mention_weight: NonNegativeFloat = 4.0
    tag_weight: NonNegativeFloat = 10.0
    """Of telling, for each token, the type of its mention and its place there."""
    negatives: PositiveInt = 35
    cosine_scale: PositiveFloat = 10.0
    opening_share: Share = 0.05
    new_lr: PositiveFloat = 1e-3

    @property
    def loss_weights(self) -> dict[str, float]:
        """Of the terms that are on."""
        weights = {"token": 1.0, "order": float(self.sentence_order)}
        if self.knowledge:
            weights |= {"neighbour": self.neighbour_weight, "mention": self.mention_weight, "tag": self.tag_weight}
        return {term: weight for term, weight in weights.items() if weight}

    @property
    def terms(self) -> list[str]:
        return list(self.loss_weights)

    @property
    def accuracies(self) -> list[str]:
        return [f"{term}_accuracy" for term in self.terms if term != "mention"]

    @property
    def injects(self) -> bool:
        return self.knowledge and self.infusion

    @property
    def needs_vectors(self) -> bool:
        return self.injects or "neighbour" in self.terms
