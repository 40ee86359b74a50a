"""Notes to batches: drawn prompts with their answers in training, and requests for answers in prediction."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from nlpexp.data.cache import Example
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.base import Batch, Draws
from nlpexp.tasks.notes.models import Request
from nlpexp.tasks.notes.prompts import Prompts
from nlpexp.tasks.notes.records import Content


def pack(notes: Sequence[Content]) -> str:
    """Examples hold text, since a training prompt is drawn anew in each epoch."""
    return json.dumps([astuple(note) for note in notes])


def unpack(example: Example) -> list[Content]:
    return [
        Content(key, title, body, tuple(tags), kind) for key, title, body, tags, kind in json.loads(example["notes"])
    ]


def training_batch(examples: Sequence[Example], draws: Draws, prompts: Prompts, tag_rate: float, most: int) -> Batch:
    sequences, embeds, answers, targets = [], [], [], []
    for example, rng in zip(examples, draws.per_example(), strict=True):
        for note in unpack(example):
            tags: Sequence[str] = ()
            if note.tags and (rng.random() < tag_rate or not note.category):
                count = rng.integers(1, min(most, len(note.tags)) + 1)
                tags = prompts.fitting([note.tags[index] for index in rng.permutation(len(note.tags))[:count]])
            prompt, position = prompts.build(note, len(tags) or None)
            answer = prompts.answer(tags or [note.category]) if tags or note.category else []
            sequences.append(prompt + answer[:-1] if answer else prompt[: position + 1])
            embeds.append([position])
            answers.append(np.arange(len(answer)) + len(prompt) - 1)
            targets.append(answer)
    tokens = Tokens.join(sequences)
    inputs = {"embeds": tokens.flat_positions(embeds), "answers": tokens.flat_positions(answers)}
    counts = {"generation": sum(map(len, targets))}
    return Batch(inputs | {"tokens": tokens, "targets": concatenate(targets)}, counts)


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

    def __post_init__(self) -> None:
        self._end = self.prompts.tokenizer.eos_token_id
        self._by_answer = {tuple(self.prompts.answer([name])): name for name in self.categories}
        self._next: dict[tuple[int, ...], set[int]] = defaultdict(set)
        for answer in self._by_answer:
            for index, id in enumerate(answer):
                self._next[answer[:index]].add(id)

    def batch(self, examples: Sequence[Example]) -> Batch:
        """Notes that only fill the pool are embedded, and asked nothing."""
        notes = [unpack(example)[0] for example in examples]
        built = [self.prompts.build(note) for note in notes]
        tokens = Tokens.join([ids[: position + 1] for ids, position in built])
        asked = [index for index, example in enumerate(examples) if example["asked"]]
        inputs: dict[str, Any] = {"tokens": tokens, "embeds": tokens.flat_positions([[place] for _, place in built])}
        options = self.options | {"eos_token_id": self._end, "pad_token_id": self._end}
        inputs["categories"] = inputs["tags"] = None
        if asked and self.categories:
            rule = {"prefix_allowed_tokens_fn": self._allowed} if self.constrained else {}
            inputs["categories"] = Request(Tokens.join([built[index][0] for index in asked]), options | rule, self.seed)
        if asked and self.tag_count:
            ids = [self.prompts.build(notes[index], self.tag_count)[0] for index in asked]
            inputs["tags"] = Request(Tokens.join(ids), options, self.seed)
        return Batch(inputs)

    def _allowed(self, _row: int, so_far: Tensor) -> list[int]:
        return sorted(self._next.get(tuple(so_far.tolist()), {self._end}))

    def _ended(self, ids: list[int]) -> list[int]:
        return ids[: ids.index(self._end) + 1] if self._end in ids else ids

    def category(self, ids: list[int]) -> str:
        return self._by_answer.get(tuple(self._ended(ids))) or self.prompts.read_answer(self._ended(ids))

    def tags(self, ids: list[int]) -> list[str]:
        parts = self.prompts.read_answer(self._ended(ids)).split(self.prompts.wording.joint.strip())
        if self._end not in ids:  # max_new_tokens cut the last tag short, perhaps within a character
            parts = parts[:-1] or [parts[0].rstrip("\ufffd")]
        return list(dict.fromkeys(part.strip() for part in parts if part.strip()))
