"""The loss of answers, and their writing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from nlpexp.models.causal import CausalBackbone
from nlpexp.models.tokens import Tokens, moved
from nlpexp.tasks.base import TaskModel
from nlpexp.tasks.generation.prompts import Prompts
from nlpexp.tasks.generation.records import Wishes

TERM = "answer"


@dataclass
class References:
    tokens: Tokens
    positions: Tensor  # among all tokens: the one before each target
    targets: Tensor

    def to(self, device: torch.device) -> "References":
        return References(self.tokens.to(device), moved(self.positions, device), moved(self.targets, device))


@dataclass
class Request:
    """Prompts that are decoded alike."""

    examples: list[int]
    tokens: Tokens
    options: dict[str, Any]
    wishes: list[Wishes]


class Requests(list[Request]):
    def to(self, device: torch.device) -> "Requests":
        return Requests(replace(request, tokens=request.tokens.to(device)) for request in self)


@dataclass
class Outputs:
    losses: Tensor  # [targets]
    firsts: Tensor
    """The best score of each answer's first token. It shows a model that has changed, also without references."""
    written: dict[int, list[int]]
    """By example."""


@dataclass
class _Watch:
    """A stopping criterion for transformers, which also tells each row's listener."""

    prompts: Prompts
    wishes: Sequence[Wishes]

    def __call__(self, written: Tensor, _scores: Any, **_: Any) -> Tensor:
        done = []
        for ids, wishes in zip(written.tolist(), self.wishes, strict=True):
            text, _count, has_ended = self.prompts.read(ids, wishes.stop)
            done.append(has_ended or bool(wishes.listener and not wishes.listener(text)))
        return written.new_tensor(done).bool()


class Writer(TaskModel):
    backbone: CausalBackbone

    def __init__(self, backbone: CausalBackbone, prompts: Prompts) -> None:
        super().__init__()
        self.backbone, self.prompts = backbone, prompts
        self.rows = backbone.model.config.get_text_config().vocab_size
        self.vocabulary = min(self.rows, len(prompts.tokenizer))  # the table may be padded beyond it

    def _losses(self, references: References) -> Tensor:
        rows = self.backbone(references.tokens, references.positions)
        return self.backbone.token_losses(rows, references.targets, self.vocabulary)

    def losses(self, references: References) -> dict[str, Tensor]:
        return {TERM: self._losses(references).sum()}

    def outputs(self, references: References | None, requests: Requests) -> Outputs:
        losses = self._losses(references).cpu() if references else torch.empty(0)
        firsts, written = [torch.empty(0)], dict[int, list[int]]()

        def note_first(so_far: Tensor, logits: Tensor) -> Tensor:
            if not so_far.shape[1]:
                firsts.append(logits.amax(1).cpu())
            return logits

        for request in requests:
            rules: dict[str, Any] = {"eos_token_id": self.prompts.ends, "pad_token_id": self.prompts.end}
            rules |= {"suppress_tokens": list(range(self.vocabulary, self.rows)) or None}
            # A beam is no answer until the search has ended.
            if request.options["num_beams"] == 1 and any(one.stop or one.listener for one in request.wishes):
                rules["stopping_criteria"] = [_Watch(self.prompts, request.wishes)]
            ids = self.backbone.generate(request.tokens, logits_processor=[note_first], **rules, **request.options)
            written |= zip(request.examples, ids.tolist(), strict=True)
        return Outputs(losses, torch.cat(firsts), written)
