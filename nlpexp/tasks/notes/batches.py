"""Notes to batches: drawn prompts with their answers in training, and requests for answers in prediction."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.base import Batch
from nlpexp.tasks.notes.models import Request, pooling_shares
from nlpexp.tasks.notes.prompts import Prompts
from nlpexp.tasks.notes.records import Content
from nlpexp.tasks.notes.steering import CategoryPrior, TagList
from nlpexp.tasks.shapes import BatchRng


def pack(notes: Sequence[Content]) -> str:
    """Examples hold text, since a training prompt is drawn anew in each epoch."""
    return json.dumps([astuple(note) for note in notes])


def unpack(example: Example) -> list[Content]:
    return [
        Content(key, title, body, tuple(tags), kind) for key, title, body, tags, kind in json.loads(example["notes"])
    ]


def views(example: Example) -> list[Content]:
    """What prediction embeds: the note, and perhaps its title and its body alone."""
    return unpack(example)[: 3 if example["halves"] else 1]


def asks_tags(note: Content, rng: np.random.Generator, tag_rate: float) -> bool:
    return bool(note.tags) and (rng.random() < tag_rate or not note.category)


def embedding_inputs(tokens: Tokens, places: Sequence[int], by_mean: bool) -> dict[str, Any]:
    """`places` come before the markers. A mean leaves out the first token, whose state dwarfs all others."""
    if not by_mean:
        return {"tokens": tokens, "embeds": tokens.flat_positions([[place] for place in places])}
    embeds, shares = pooling_shares(tokens, [range(min(1, place), place + 1) for place in places])
    return {"tokens": tokens, "embeds": embeds, "shares": shares}


def training_batch(
    examples: Sequence[Example],
    batch_rng: BatchRng,
    prompts: Prompts,
    tag_rate: float,
    most: int,
    by_mean: bool = False,
) -> Batch:
    sequences, embeds, answers, targets = [], [], [], []
    for example, rng in zip(examples, batch_rng.per_example(), strict=True):
        for note in unpack(example):
            tags: Sequence[str] = ()
            if asks_tags(note, rng, tag_rate):
                count = rng.integers(1, min(most, len(note.tags)) + 1)
                tags = prompts.fitting([note.tags[index] for index in rng.permutation(len(note.tags))[:count]])
            prompt, position = prompts.build(note, len(tags) or None)
            answer = prompts.answer(tags or [note.category]) if tags or note.category else []
            sequences.append(prompt + answer[:-1] if answer else prompt[: position + 1])
            embeds.append(position)
            answers.append(np.arange(len(answer)) + len(prompt) - 1)
            targets.append(answer)
    tokens = Tokens.join(sequences)
    inputs = embedding_inputs(tokens, embeds, by_mean) | {"answers": tokens.flat_positions(answers)}
    counts = {"generation": sum(map(len, targets))}
    return Batch(inputs | {"targets": concatenate(targets), "group": len(sequences) // len(examples)}, counts)


def false_negatives(examples: Sequence[Example], known: Collection[frozenset[str]]) -> Tensor:
    """[notes, notes]: the same note again, or one that is known to be related."""
    keys = [note.key for example in examples for note in unpack(example)]
    return torch.tensor([[a == b or frozenset((a, b)) in known for b in keys] for a in keys])


@dataclass
class Asker:
    prompts: Prompts
    categories: Sequence[str]
    constrained: bool
    tag_count: int
    options: dict[str, Any]
    seed: int
    by_mean: bool = False
    known_tags: Sequence[str] = ()
    """If given, only these can be written."""
    shifts: Mapping[str, Sequence[float]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._end = self.prompts.tokenizer.eos_token_id
        self._by_answer = {tuple(self.prompts.answer([name])): name for name in self.categories}
        self._next: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for answer in self._by_answer:
            for index, id in enumerate(answer):
                self._next[answer[:index]].add(id)
        self._prior = CategoryPrior(self._by_answer, self.shifts) if self.shifts else None
        self._tag_list = TagList(self.prompts, self.known_tags, self.tag_count) if self.known_tags else None

    def batch(self, examples: Sequence[Example]) -> Batch:
        """Notes that only fill the pool are embedded, and asked nothing."""
        built = [self.prompts.build(note) for example in examples for note in views(example)]
        tokens = Tokens.join([ids[: position + 1] for ids, position in built])
        asked = [unpack(example)[0] for example in examples if example["asked"]]
        inputs = embedding_inputs(tokens, [place for _, place in built], self.by_mean)
        options = self.options | {"eos_token_id": self._end, "pad_token_id": self._end}
        inputs["categories"] = inputs["tags"] = None
        if asked and self.categories:
            rule: dict[str, Any] = {"prefix_allowed_tokens_fn": self._allowed} if self.constrained else {}
            rule |= {"logits_processor": [self._prior]} if self._prior else {}
            ids = [self.prompts.build(note)[0] for note in asked]
            inputs["categories"] = Request(Tokens.join(ids), options | rule, self.seed)
        if asked and self.tag_count:
            rule = {"prefix_allowed_tokens_fn": self._tag_list.allowed} if self._tag_list else {}
            ids = [self.prompts.build(note, self.tag_count)[0] for note in asked]
            inputs["tags"] = Request(Tokens.join(ids), options | rule, self.seed)
        return Batch(inputs)

    def _allowed(self, _row: int, so_far: Tensor) -> list[int]:
        return sorted(self._next.get(tuple(so_far.tolist()), {self._end}))

    def _ended(self, ids: list[int]) -> list[int]:
        return ids[: ids.index(self._end) + 1] if self._end in ids else ids

    def category(self, ids: list[int]) -> str:
        return self._by_answer.get(tuple(self._ended(ids))) or self.prompts.read_answer(self._ended(ids))

    def tags(self, ids: list[int]) -> list[str]:
        if self._tag_list:
            return self._tag_list.read(ids)[0]
        parts = self.prompts.read_answer(self._ended(ids)).split(self.prompts.wording.joint.strip())
        if self._end not in ids:  # max_new_tokens cut the last tag short, perhaps within a character
            parts = parts[:-1] or [parts[0].rstrip("\ufffd")]
        return list(dict.fromkeys(part.strip() for part in parts if part.strip()))
