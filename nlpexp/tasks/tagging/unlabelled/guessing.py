"""From a first model's outputs to guessed tags, and those into batches."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.special import softmax

from nlpexp.data.cache import Example, Examples
from nlpexp.models.tokens import concatenate
from nlpexp.tasks.guesses import GUESS, MixedTargets, guessed
from nlpexp.tasks.shapes import Batch, Guesses
from nlpexp.tasks.tagging.decoding import Item, TagDecoder
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO

FROM_ELSEWHERE = 0.5  # the part of a word's chances that is the mean over all its occurrences


def guess_tags(task: Any, views: Sequence[Sentence], examples: Examples, outputs: Iterable[Sequence[Item]]) -> Guesses:
    """A word gets the tag that is decoded, and the square of that tag's chance as its weight."""
    logits = [np.concatenate([item.logits for item in items]) for items in outputs]
    decoder, choices, whole = task.output_head.tag_decoder, choices_of(task), np.concatenate(logits).astype(np.float64)
    if task.tagset.has_spans and not task.tagset.by_character:
        whole = by_word(whole, [word for view in views for word in view.tokens], decoder.bonus)
    tags, weights = list[str](), list[float]()
    for part in np.split(whole, np.cumsum(list(map(len, logits)))[:-1]):
        found, chances = decoder.tags([Item(part)])
        tags += BIO.tags(BIO.spans(found), len(found)) if task.tagset.has_spans else found
        weights += chances.tolist()
    column_of = columns_of(decoder, choices)
    targets, given = np.eye(len(choices))[[column_of[tag] for tag in tags]], examples.take(range(len(examples)))
    bounds = np.cumsum([len(example["starts"]) for example in given])[:-1]
    kept = list(map(guessed, given, np.split(targets, bounds), np.split(np.square(weights), bounds)))
    spans = f", with {sum(tag[0] == 'B' for tag in tags):,} spans" if task.tagset.has_spans else ""
    return Guesses(
        examples=kept,
        state={"span_bonus": 0.0},  # the guesses have had it
        remark=f"A first model guessed the tags of {len(views):,} unlabelled texts{spans}, for this one.",
    )


def by_word(logits: np.ndarray, words: Sequence[Hashable], bonus: float) -> np.ndarray:
    """A name mostly keeps its type, so where its sentence says little, its other occurrences decide."""
    shift = bonus * (np.arange(logits.shape[1]) == 0)
    numbers: dict[Hashable, int] = {}
    forms = np.array([numbers.setdefault(word, len(numbers)) for word in words], int)
    chances, sums = softmax(logits - shift, 1), np.zeros((len(numbers), logits.shape[1]))
    np.add.at(sums, forms, chances)
    means = sums / np.bincount(forms)[:, None]
    return np.log(((1 - FROM_ELSEWHERE) * chances + FROM_ELSEWHERE * means[forms]).clip(min=1e-300)) + shift


def choices_of(task: Any) -> list[int]:
    """The labels that a guess chooses among. A logit that B and I share counts once, as it does in decoding."""
    doubles = {BIO.spell("B", kind) for kind in task.output_head.shared_types()}
    return [index for index, label in enumerate(task.labels) if label not in doubles]


def columns_of(decoder: TagDecoder, choices: list[int]) -> dict[str, int]:
    """Of every tag. Where a type has one choice, its B and its I are both that."""
    columns = {decoder.labels[label]: column for column, label in enumerate(choices)}
    return {mark + label[1:]: column for label, column in columns.items() for mark in "BI"} | columns


def mixed_batch(task: Any, real: Sequence[Example], guesses: Sequence[Example], inputs: dict[str, Any]) -> Batch:
    """`inputs` has the `real` examples first."""
    answers = concatenate([example["labels"] for example in (*real, *guesses)])
    answers, choices = answers[: sum(len(example["labels"]) for example in real)], choices_of(task)
    targets = MixedTargets.of(answers, guesses, len(choices))
    more = {"labels": targets, "first": torch.ones_like(answers, dtype=torch.bool), "choices": torch.tensor(choices)}
    return Batch(inputs | more, dict.fromkeys(task.output_head.terms(), len(answers)) | {GUESS: len(targets.weights)})
