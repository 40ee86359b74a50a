"""Choosing label words from the training split, after EntLM (Ma et al., NAACL 2022)."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal

import numpy as np
import torch

from nlpexp.data.cache import Example, Examples
from nlpexp.models.backbone import Backbone
from nlpexp.models.label_words import VocabularyHead
from nlpexp.models.memory import in_parts
from nlpexp.models.placement import visiting
from nlpexp.models.tokens import Tokens
from nlpexp.tasks.label_words import assign, ordinary_tokens

Evidence = Literal["data", "lm", "both"]

PURITY = 0.6
TOP_GUESSES = 60
# The model is asked about this many sentences for each label, so the search costs the same on any size of corpus.
SENTENCES_PER_LABEL = 40
BATCH = 32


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
    """Token ids for each label but `outside`."""
    counts: dict[int, Counter[int]] = defaultdict(Counter)  # label -> how often each one-token word has it
    sizes: Counter[int] = Counter()
    asked: dict[int, list[int]] = defaultdict(list)
    seen: set[int] = set()
    for index in np.random.default_rng(0).permutation(len(train)).tolist():
        [example] = train.take([index])
        seen.update(example["ids"].tolist())
        sizes.update(example["labels"].tolist())
        whole = example["sizes"] == 1
        for id, label in zip(example["ids"][example["starts"][whole]], example["labels"][whole], strict=True):
            counts[int(label)][int(id)] += 1
        for label in set(example["labels"].tolist()) - {outside}:
            if len(asked[label]) < SENTENCES_PER_LABEL:
                asked[label].append(index)
    totals = sum(counts.values(), Counter[int]())
    bare = _bare_forms(tokenizer, totals)
    guesses: defaultdict[int, Counter[int]] = defaultdict(Counter)
    if evidence != "data":
        guesses = _guesses(backbone, train, sorted({index for some in asked.values() for index in some}), outside)

    def ranking(label: int) -> list[int]:
        def score(id: int) -> tuple[int, int]:
            counted, guessed = counts[label][id], max(guesses[label][id], guesses[label][bare[id]])
            return {"data": counted, "lm": guessed, "both": counted * guessed}[evidence], counted

        pure = [id for id, count in counts[label].items() if id in bare and count > PURITY * totals[id]]
        return [bare[id] for id in sorted(pure, key=lambda id: (*(-x for x in score(id)), id))]

    rare_first = sorted((label for label in range(len(labels)) if label != outside), key=lambda label: sizes[label])
    ordinary = ordinary_tokens(tokenizer)
    spare = sorted(ordinary, key=lambda id: id in seen)
    return assign({labels[label]: ranking(label) for label in rare_first}, per_label, spare, kept)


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
def _guesses(
    backbone: Backbone, train: Examples, indices: list[int], outside: int | None
) -> defaultdict[int, Counter[int]]:
    """For each label, how often each token is among the untuned model's best guesses at that label's words."""
    guesses: defaultdict[int, Counter[int]] = defaultdict(Counter)
    device = backbone.workplace
    indices = sorted(indices, key=lambda index: train.lengths[index])

    def guess(examples: Sequence[Example]) -> Iterable[tuple[int, list[int]]]:
        tokens = Tokens.join([example["ids"] for example in examples])
        wanted = [example["labels"] != outside for example in examples]
        positions = tokens.flat_positions([e["starts"][keep] for e, keep in zip(examples, wanted, strict=True)])
        labels = np.concatenate([e["labels"][keep] for e, keep in zip(examples, wanted, strict=True)])
        logits = head.all_logits(backbone(tokens.to(device), positions.to(device)))
        return zip(labels.tolist(), logits.topk(min(TOP_GUESSES, logits.shape[1])).indices.tolist(), strict=True)

    with visiting(backbone, device), VocabularyHead.lent(backbone) as head:
        for start in range(0, len(indices), BATCH):
            for label, best in chain(*in_parts(guess, train.take(indices[start : start + BATCH]))):
                guesses[label].update(best)
    return guesses
