"""The tasks of the shared suite in tests/invariance. A new task joins by adding a line to CASES."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations, product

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
    "generation": Case(
        "generation",
        lambda: tiny("llama"),
        "text",
        "exact_match",
        1,
        ("lora", "dora", "adalora", "bottleneck", "full"),  # the others cannot make a frozen random head spell JSON
        to_overfit=("trainer.max_steps=200", "trainer.metric=exact_match", "task.max_new_tokens=null"),
        usual=("task.max_new_tokens=6",),
        few_examples=300,
    ),
    "masked_lm": Case(
        "masked_lm",
        lambda: tiny("bert"),
        "text",
        "token_accuracy",
        1,
        ("lora", "dora", "adalora", "full"),
        to_overfit=("trainer.max_steps=400",),
        few_examples=130,
    ),
}


def pairwise(*factors, including=()):
    """Few cases, from `including` on, in which each value of a factor meets each value of every other."""
    pairs = {case: set(combinations(enumerate(case), 2)) for case in product(*factors)}
    chosen = list(including)
    missing = set().union(*pairs.values()).difference(*(pairs.get(case, ()) for case in chosen))
    while missing:
        chosen.append(max(pairs, key=lambda case: len(pairs[case] & missing)))
        missing -= pairs[chosen[-1]]
    return chosen


def selection(cases, quick):
    """Parameters for all cases, of which only the `quick` ones run by default."""
    cases = [tuple(case) for case in cases]
    assert set(quick) <= set(cases)
    return [pytest.param(*case, marks=() if case in quick else pytest.mark.exhaustive) for case in cases]


def first_quick(values, count=1):
    """The same, where the first few are enough by default."""
    cases = [value if isinstance(value, tuple) else (value,) for value in values]
    return selection(cases, cases[:count])
