"""Examples to a masked batch, with the targets of each loss term."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.data.graph.linking import spans_of
from nlpexp.models.inserts.infusion import Spans
from nlpexp.models.tokens import Tokens, concatenate, moved
from nlpexp.tasks.frame import Frame
from nlpexp.tasks.knowledge.masking import Masker, corrupt
from nlpexp.tasks.knowledge.neighbours import Neighbours

PLACES = 4  # of a token in its mention


@dataclass
class Masked:
    """Positions count along all tokens of the batch."""

    tokens: Tokens
    positions: Tensor  # [masked tokens]
    targets: Tensor
    firsts: Tensor  # [passages with two halves]: their first positions
    swapped: Tensor
    mention_positions: Tensor  # the tokens of the hidden mentions, then those of the predicted ones
    mention_spans: Spans  # within `mention_positions`
    hidden_ids: Tensor  # what the hidden mentions were, in the same order
    hidden: int
    asking: Tensor  # [true neighbours]: which predicted mention each belongs to
    kinds: Tensor
    candidates: Tensor  # [true neighbours, 1 + negatives]
    corrections: Tensor
    tag_positions: Tensor  # [tokens of text]
    tags: Tensor
    owners: dict[str, np.ndarray]
    """For each term, the example that each of its items comes from."""

    def to(self, device: torch.device) -> "Masked":
        return Masked(**{name: moved(value, device) for name, value in vars(self).items()})


@dataclass
class Questions:
    """The text as it is, with no neighbour fed in, and a question for each kind of edge of each mention."""

    tokens: Tokens
    positions: Tensor
    spans: Spans
    asked: list[tuple[int, int, int]]  # mention, entity, kind

    def to(self, device: torch.device) -> "Questions":
        return Questions(self.tokens.to(device), self.positions.to(device), self.spans.to(device), self.asked)


def _gathered(spans: np.ndarray) -> tuple[Tensor, Spans]:
    lengths = spans[:, 1] - spans[:, 0]
    positions = concatenate([[], *(np.arange(start, stop) for start, stop, _ in spans)])
    return positions, Spans.of(np.cumsum(lengths) - lengths, lengths)


def mention_tags(links: np.ndarray, types: np.ndarray) -> np.ndarray:
    """0 outside mentions; then, for each of the entities' types, a mention's first, inner, last and only token."""
    tags = np.zeros(len(links), np.int64)
    for start, stop, entity in spans_of(links):
        places = [0, *[1] * (stop - start - 2), 2] if stop - start > 1 else [3]
        tags[start:stop] = 1 + PLACES * int(types[entity]) + np.array(places)
    return tags


def fixed_draws(examples: Sequence[Example]) -> list[np.random.Generator]:
    """For dev and test: the same masks in every evaluation and under every seed."""
    return [np.random.default_rng(zlib.crc32(example["ids"].tobytes())) for example in examples]


@dataclass
class Collator:
    tokenizer: Any
    masker: Masker
    neighbours: Neighbours | None
    negatives: int
    terms: Sequence[str]
    types: np.ndarray | None = None
    """Of each entity, where mentions are tagged."""

    def __post_init__(self) -> None:
        self.single, self.pair = (Frame.of(self.tokenizer, pair=pair) for pair in (False, True))
        self._ordinary = np.setdiff1d(np.arange(len(self.tokenizer)), self.tokenizer.all_special_ids)

    def _arrange(self, ids: np.ndarray, middle: int, swapped: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Ids and segments with the special tokens in place, and where each token went."""
        marks = -1 - np.arange(len(ids))  # below every id
        halves = [marks[:middle].tolist(), marks[middle:].tolist()][:: -1 if swapped else 1]
        row, types = map(np.array, self.pair.wrap(halves) if middle else self.single.wrap([marks.tolist()]))
        places = np.argsort(row, kind="stable")[: len(ids)][::-1]
        row[places] = ids
        return row, types, places

    def mask(self, examples: Sequence[Example], rngs: Sequence[np.random.Generator], *, plain: bool = False) -> Masked:
        parts: dict[str, list[Any]] = defaultdict(list)
        start = asked = 0
        draw = self.masker.draw_plain if plain else self.masker.draw
        for number, (example, rng) in enumerate(zip(examples, rngs, strict=True)):
            ids, middle = example["ids"], example["middle"] if "order" in self.terms else 0
            masks, swapped = draw(example["words"], example["links"], rng), bool(rng.random() < 0.5)
            shown = corrupt(ids, masks.masked, self.tokenizer.mask_token_id, self._ordinary, rng)
            row, types, places = self._arrange(shown, middle, swapped)
            links = np.zeros(len(row), np.int64)
            for first, stop, _ in masks.injected:
                links[places[first:stop]] = example["links"][first:stop]
            hidden = masks.hidden if "mention" in self.terms else masks.hidden[:0]
            predicted = masks.predicted if "neighbour" in self.terms else masks.predicted[:0]
            part = {"rows": row, "types": types, "links": links, "positions": start + places[masks.masked]}
            part |= {"targets": ids[masks.masked], "firsts": [start][:middle], "swapped": [swapped][:middle]}
            part["hidden_ids"] = np.concatenate([ids[:0], *(ids[first:stop] for first, stop, _ in hidden)])
            for name, spans in (("hidden", hidden), ("predicted", predicted)):
                part[name] = spans + np.outer(start + places[spans[:, 0]] - spans[:, 0], [1, 1, 0])
            counts = {"token": masks.masked.sum(), "order": bool(middle), "mention": len(hidden), "neighbour": 0}
            if self.types is not None:
                part |= {"tag_positions": start + places, "tags": mention_tags(example["links"], self.types)}
                counts["tag"] = len(ids)
            if self.neighbours:
                drawn = self.neighbours.draw(predicted[:, 2], self.negatives, rng)
                part |= {"asking": asked + drawn.mentions, "kinds": drawn.kinds, "candidates": drawn.entities}
                part["corrections"], counts["neighbour"] = drawn.corrections, len(drawn.kinds)
            part |= {f"of_{term}": np.full(int(counts[term]), number) for term in self.terms}
            for name, value in part.items():
                parts[name].append(value)
            start, asked = start + len(row), asked + len(predicted)

        lists = ("positions", "targets", "firsts", "swapped", "hidden_ids", "asking", "kinds", "candidates")
        positions, mention_spans = _gathered(np.concatenate([*parts["hidden"], *parts["predicted"]]))
        return Masked(
            tokens=Tokens.join(parts["rows"], parts["types"], parts["links"]),
            mention_positions=positions,
            mention_spans=mention_spans,
            hidden=sum(map(len, parts["hidden"])),
            corrections=torch.from_numpy(np.concatenate(parts["corrections"] or [[]])),
            owners={term: np.concatenate(parts[f"of_{term}"]) for term in self.terms},
            **{name: concatenate(parts[name] or [[]]) for name in (*lists, "tag_positions", "tags")},
        )

    def ask(self, examples: Sequence[Example]) -> Questions:
        assert self.neighbours is not None
        rows = [self._arrange(example["ids"], 0, False) for example in examples]
        tokens, opening = Tokens.join([row for row, _, _ in rows]), len(self.single.specials[0])
        shifts = [[start + opening, start + opening, 0] for start in tokens.starts]
        spans = np.concatenate([spans_of(e["links"]) + shift for e, shift in zip(examples, shifts, strict=True)])
        entities = spans[:, 2].tolist()
        asked = [(n, entity, kind) for n, entity in enumerate(entities) for kind in self.neighbours.kinds_of(entity)]
        return Questions(tokens, *_gathered(spans), asked)
