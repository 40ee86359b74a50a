"""The tasks of the shared suite in tests/invariance. A new task joins by adding a line to CASES."""

from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests.support.commands import short
from tests.support.tiny import SAMPLES, tiny, tiny_ctc

ANY_MODEL = ("lora", "dora", "adalora", "ia3", "prefix", "bottleneck", "full")


@dataclass
class Case:
    task: str
    model: Callable[[], str]
    answer: str
    """The key of a prediction that must not depend on how the work is divided."""
    score: str
    perfect: float
    adapters: tuple[str, ...] = (*ANY_MODEL, "prompt")
    to_overfit: tuple[str, ...] = ()
    usual: tuple[str, ...] = ()
    few_examples: int = 70
    """In tokens: a micro-batch that holds a few, so that ranks differ in both their examples and their passes."""

    def overrides(self, *more):
        return short(f"task={self.task}", f"model.name={self.model()}", *self.usual, *more)


CASES = {
    "tagging": Case("tagging", tiny, "tags", "f1", 1),
    "classification": Case("classification", lambda: tiny("bert"), "label", "accuracy", 1),
    "knowledge": Case(
        "knowledge",
        lambda: tiny("bert"),
        "mentions",
        "token_accuracy",
        1,
        ("lora", "dora", "adalora", "full"),  # the others cannot steer a frozen random head to any token at any place
        to_overfit=(
            "trainer.max_steps=400",
            "task.common_masks=false",
            f"dataset.triples={SAMPLES}/knowledge/triples.tsv",
        ),
        usual=("task.graph_width=16", "task.transr_epochs=5"),
        few_examples=130,
    ),
    "notes": Case(
        "notes",
        lambda: tiny("llama"),
        "category",
        "accuracy",
        1,
        to_overfit=("trainer.max_steps=200", "task.own_pairs=false"),
        usual=("task.max_new_tokens=12",),
        few_examples=450,
    ),
    "speech": Case("speech", tiny_ctc, "text", "wer", 0, ANY_MODEL, ("trainer.max_steps=300",), few_examples=170),
}


def selection(combinations, quick):
    """Parameters for all combinations, of which only the `quick` ones run by default."""
    combinations = [tuple(item) for item in combinations]
    assert set(quick) <= set(combinations)
    return [pytest.param(*item, marks=() if item in quick else pytest.mark.exhaustive) for item in combinations]


def first_quick(values, count=1):
    """The same, where the first few are enough by default."""
    combinations = [value if isinstance(value, tuple) else (value,) for value in values]
    return selection(combinations, combinations[:count])
