"""Examples to the model's inputs, and its outputs back to an item for each example."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nlpexp.data.cache import Example
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.generation.models import Outputs, References, Request, Requests
from nlpexp.tasks.generation.records import Wishes


@dataclass
class Item:
    loss: float
    targets: int
    prompt_tokens: int
    written: list[int] | None


def references_of(examples: Sequence[Example]) -> References | None:
    if not (scored := [example for example in examples if len(example["targets"])]):
        return None
    tokens = Tokens.join([example["ids"] for example in scored])
    positions = tokens.flat_positions([example["positions"] for example in scored])
    return References(tokens, positions, concatenate([example["targets"] for example in scored]))


def requests_of(examples: Sequence[Example], usual: dict[str, Any]) -> Requests:
    """One for each way of decoding. Only a very long prompt or a client's wishes make more than one."""
    groups: dict[str, list[int]] = {}
    wishes = [example.get("wishes") or Wishes() for example in examples]
    for index, example in enumerate(examples):
        if len(example["prompt"]):
            options = usual | dict(wishes[index].options) | {"max_new_tokens": example["new_tokens"]}
            groups.setdefault(json.dumps(options, sort_keys=True), []).append(index)
    return Requests(
        Request(some, Tokens.join([examples[i]["prompt"] for i in some]), json.loads(key), [wishes[i] for i in some])
        for key, some in groups.items()
    )


def items_of(examples: Sequence[Example], outputs: Outputs) -> Iterator[Item]:
    losses = outputs.losses.split([len(example["targets"]) for example in examples])
    for index, (example, own) in enumerate(zip(examples, losses, strict=True)):
        yield Item(own.double().sum().item(), len(own), len(example["prompt"]), outputs.written.get(index))
