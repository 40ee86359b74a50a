"""Choosing label words from the training split, after EntLM (Ma et al., NAACL 2022)."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example, Examples
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import VocabularyHead
from nlpexp.models.memory import in_parts
from nlpexp.models.placement import visiting
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.frame import pieces_of
from nlpexp.tasks.label_words import assign, ordinary_tokens

Evidence = Literal["data", "lm", "both", "vocabulary"]

PURITY = 0.6
TOP_GUESSES = 60
# The model is asked about this many sentences for each label, so the search costs the same on any size of corpus.
SENTENCES_PER_LABEL = 40
BATCH = 32
PLAUSIBLE = 400  # tokens, for each label
NAME_LETTERS = 4  # PER and LOC are not the words "per" and "loc"


def search(
    backbone: Backbone,
    tokenizer: Any,
    train: Examples,
    labels: Sequence[str],
    *,
    outside: int | None,
    evidence: Evidence,
    per_label: int,
    kept: Mapping[str, list[int]],
) -> dict[str, list[int]]:
    """Token ids for each label but `outside`. Labels of one name choose as one."""
    alike = [labels.index(label) for label in labels]
    counts: dict[int, Counter[int]] = defaultdict(Counter)  # label -> how often each one-token word has it
    sizes: Counter[int] = Counter()
    asked: dict[int, list[int]] = defaultdict(list)
    seen: set[int] = set()
    for index in np.random.default_rng(0).permutation(len(train)).tolist():
        [example] = _relabelled(train.take([index]), alike)
        seen.update(example["ids"].tolist())
        sizes.update(example["labels"].tolist())
        whole = example["sizes"] == 1
        for id, label in zip(example["ids"][example["starts"][whole]], example["labels"][whole], strict=True):
            counts[int(label)][int(id)] += 1
        for label in set(example["labels"].tolist()) - {outside}:
            if len(asked[label]) < SENTENCES_PER_LABEL:
                asked[label].append(index)
    examples = _relabelled(train.take(sorted({index for some in asked.values() for index in some})), alike)
    examples.sort(key=lambda example: example["length"])
    rare_first = sorted((label for label in sorted(set(alike)) if label != outside), key=lambda label: sizes[label])
    ordinary = ordinary_tokens(tokenizer)
    spare = sorted(ordinary, key=lambda id: id in seen)
    if evidence == "vocabulary":
        typical = _typical_tokens(backbone, examples, ordinary, outside, tokenizer.mask_token_id)
        rankings = {labels[own]: [*_name_tokens(labels[own], tokenizer), *typical.get(own, ())] for own in rare_first}
        return assign(rankings, max(1, min(per_label, len(ordinary) // (2 * len(rankings)))), spare, kept)
    totals = sum(counts.values(), Counter[int]())
    bare = _bare_forms(tokenizer, totals)
    guesses: defaultdict[int, Counter[int]] = defaultdict(Counter)
    if evidence != "data":
        guesses = _guesses(backbone, examples, outside)

    def ranking(label: int) -> list[int]:
        def score(id: int) -> tuple[int, int]:
            counted, guessed = counts[label][id], max(guesses[label][id], guesses[label][bare[id]])
            return {"data": counted, "lm": guessed, "both": counted * guessed}[evidence], counted

        pure = [id for id, count in counts[label].items() if id in bare and count > PURITY * totals[id]]
        return [bare[id] for id in sorted(pure, key=lambda id: (*(-x for x in score(id)), id))]

    return assign({labels[label]: ranking(label) for label in rare_first}, per_label, spare, kept)


def _relabelled(examples: Sequence[Example], labels: Sequence[int]) -> list[Example]:
    return [example | {"labels": np.take(labels, example["labels"])} for example in examples]


def _name_tokens(label: str, tokenizer: Any) -> list[int]:
    names = [name.lower() for name in regex.findall(rf"\p{{L}}{{{NAME_LETTERS},}}", label)]
    pieces = pieces_of(tokenizer, [f" {name}" for name in names])
    return [ids[0] for ids in pieces if len(ids) == 1 and ids[0] not in tokenizer.all_special_ids]


def word_features(backbone: Backbone, examples: Sequence[Example]) -> Iterator[Tensor]:
    """At each example's `starts`, in consecutive parts."""

    def run(some: Sequence[Example]) -> Tensor:
        tokens = Tokens.join([example["ids"] for example in some])
        positions = tokens.flat_positions([example["starts"] for example in some])
        return backbone(tokens.to(backbone.workplace), positions.to(backbone.workplace))

    for start in range(0, len(examples), BATCH):
        yield from in_parts(run, examples[start : start + BATCH])


@torch.no_grad()
def _typical_tokens(
    backbone: Backbone, examples: Sequence[Example], tokens: Sequence[int], outside: int | None, mask: int | None
) -> dict[int, list[int]]:
    """Of the tokens that the untuned model expects at a label's words, first those that it expects at no other's.

    It is asked with those words shown, for their kind, and masked, for their place.
    """

    def masked(example: Example) -> Example:
        ids = example["ids"].copy()
        ids[example["starts"][example["labels"] != outside]] = mask
        return example | {"ids": ids}

    if outside is not None and mask is not None:
        examples = [*examples, *map(masked, examples)]
    labels, members = concatenate([example["labels"] for example in examples]).unique(return_inverse=True)
    with visiting(backbone, backbone.workplace), VocabularyHead.lent(backbone) as head:
        sums, done = 0, 0
        for part in word_features(backbone, examples):
            own, done = members[done : done + len(part)], done + len(part)
            sums += F.one_hot(own, len(labels)).T.float() @ part.cpu()  # type: ignore[assignment]
        means = (sums / members.bincount()[:, None]).to(backbone.workplace)
        expected = head.all_logits(means).log_softmax(1).cpu()[:, tokens]
    rankings = {}
    for row, label in enumerate(labels.tolist()):
        likely = expected[row].argsort(descending=True, stable=True)[:PLAUSIBLE]
        others = expected[:, likely].index_fill(0, torch.tensor(row), -1e4).amax(0)
        order = likely[(expected[row, likely] - others).argsort(descending=True, stable=True)]
        rankings[label] = [tokens[index] for index in order.tolist()]
    return rankings


def _bare_forms(tokenizer: Any, words: Counter[int]) -> dict[int, int]:
    """The token that stands for each eligible word.

    Where the vocabulary has it, that is the form without the leading space. No input word starts with it, so a word
    that stays itself can never look like a label word.
    """
    forms, special = {}, set(tokenizer.all_special_ids)
    for id in words.keys() - special:
        text = tokenizer.decode([id]).strip()
        if len(text) > 1 or (text.isalpha() and not text.isascii()):  # one Chinese character is a word
            entry = tokenizer.backend_tokenizer.token_to_id(tokenizer.convert_ids_to_tokens(id).lstrip("Ġ▁"))
            forms[id] = id if entry is None else entry
    return forms


@torch.no_grad()
def _guesses(backbone: Backbone, examples: Sequence[Example], outside: int | None) -> defaultdict[int, Counter[int]]:
    """For each label, how often each token is among the untuned model's best guesses at that label's words."""
    guesses: defaultdict[int, Counter[int]] = defaultdict(Counter)
    inside = [own | {"starts": own["starts"][own["labels"] != outside]} for own in examples]
    labels = (label for own in examples for label in own["labels"].tolist() if label != outside)
    with visiting(backbone, backbone.workplace), VocabularyHead.lent(backbone) as head:
        for part in word_features(backbone, inside):
            logits = head.all_logits(part)
            for best in logits.topk(min(TOP_GUESSES, logits.shape[1])).indices.tolist():
                guesses[next(labels)].update(best)
    return guesses
