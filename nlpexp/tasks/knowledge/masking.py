"""What to mask in a passage, and the role of each mention."""

from dataclasses import dataclass

import numpy as np

from nlpexp.data.graph.linking import spans_of
from nlpexp.tasks.knowledge.encoding import UNMASKABLE

MENTIONS_IN_A_ROLE = 30


@dataclass
class Masks:
    masked: np.ndarray  # [tokens], true or false
    hidden: np.ndarray  # this and the next two are [mentions, 3]: first token, token after the last, entity
    injected: np.ndarray
    predicted: np.ndarray


@dataclass
class Masker:
    share: float
    most: int
    whole_mentions: bool
    inject_share: float

    def draw(self, words: np.ndarray, links: np.ndarray, rng: np.random.Generator) -> Masks:
        spans, masked = spans_of(links), np.zeros(len(words), bool)
        budget = min(self.most, max(1, round(self.share * np.count_nonzero(words != UNMASKABLE))))
        used = 0
        if self.whole_mentions:
            for start, stop, _ in rng.permutation(spans):
                if used + stop - start <= budget / 2:
                    masked[start:stop], used = True, used + stop - start
        free = (words != UNMASKABLE) & ((links == 0) | (not self.whole_mentions))
        for word, size in rng.permutation(np.stack(np.unique(words[free], return_counts=True), 1)):
            if used + size <= budget:
                masked[words == word], used = True, used + size
            if used == budget:
                break

        covered = np.array([masked[start:stop].mean() for start, stop, _ in spans])
        # Roles go by entity: neighbours that are fed in at one mention would give away the answer at another.
        entities = np.unique(spans[:, 2])
        fed = np.isin(spans[:, 2], [*entities[rng.random(len(entities)) < self.inject_share], *spans[covered > 0, 2]])
        injected = np.concatenate([spans[covered == 1], spans[fed & (covered == 0)]])
        return Masks(masked, spans[covered == 1], injected[:MENTIONS_IN_A_ROLE], spans[~fed][:MENTIONS_IN_A_ROLE])

    def draw_plain(self, words: np.ndarray, links: np.ndarray, rng: np.random.Generator) -> Masks:
        """The masks of a run without a graph. The mentions that they leave whole get their neighbours."""
        masks, spans = self.draw(words, np.zeros_like(links), rng), spans_of(links)
        masks.injected = spans[[not masks.masked[start:stop].any() for start, stop, _ in spans]]
        return masks


def corrupt(
    ids: np.ndarray, masked: np.ndarray, mask_id: int, ordinary: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Of the masked tokens 80% become the mask, 10% an ordinary token, and 10% stay."""
    draws = np.where(masked, rng.random(len(ids)), 1)
    return np.select([draws < 0.8, draws < 0.9], [mask_id, rng.choice(ordinary, len(ids))], ids)
