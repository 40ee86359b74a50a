"""Label words: the published ones, and a search for the tokens that the untuned model gives one class at the mask."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from nlpexp.data.cache import Example, Examples
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.label_words import VocabularyHead
from nlpexp.models.memory import in_parts
from nlpexp.tasks.base import Batch
from nlpexp.tasks.label_words import WordMap, assign, ordinary_tokens

EXAMPLES = 512  # in all, so the search costs the same on any size of corpus
MIN_PER_CLASS = 4
# Only tokens that the model finds likely at the mask are ranked: differences among the rest are noise.
PLAUSIBLE = 200
BATCH = 32

# Plugin-tuning's label words for GLUE (Zhou et al., COLING 2022), as entries of RoBERTa's vocabulary. Each stands under
# GLUE's class number and, where the files spell it out, its name. The published SST-2 table gives `great` to the
# negative class; here it is the right way round.
PRESETS: dict[str, WordMap] = {
    "cola": {"0": "wrong", "1": "correct"},
    "sst2": {"0": "Ġterrible", "1": "Ġgreat"},
    "mrpc": {"0": "Ġdifferent", "1": "Ġsimilar"},
    "qqp": {"0": "Ġmixed", "1": "Ġtwo"},
    "rte": {"0": "ĠYes", "1": "Ġ??", "entailment": "ĠYes", "not_entailment": "Ġ??"},
    "qnli": {"0": "ĠIn", "1": "Ġ??", "entailment": "ĠIn", "not_entailment": "Ġ??"},
    "mnli": {"0": "ĠâĢĶ", "1": "âĢĭ", "2": "Ġlol", "entailment": "ĠâĢĶ", "neutral": "âĢĭ", "contradiction": "Ġlol"},
}


@torch.no_grad()
def search(
    backbone: Backbone,
    tokenizer: Any,
    train: Examples,
    labels: Sequence[str],
    collate: Callable[[list[Example]], Batch],
    per_label: int,
    kept: Mapping[str, list[int]],
) -> dict[str, list[int]]:
    quota = max(MIN_PER_CLASS, EXAMPLES // len(labels))
    members: dict[int, list[int]] = defaultdict(list)
    for index in np.random.default_rng(0).permutation(len(train)).tolist():
        if len(found := members[int(train.take([index])[0]["target"])]) < quota:
            found.append(index)
        if sum(map(len, members.values())) == quota * len(labels):
            break
    sums = torch.zeros(len(labels), backbone.model.config.vocab_size)
    chosen = sorted((index for found in members.values() for index in found), key=lambda index: train.lengths[index])

    def score(examples: Sequence[Example]) -> torch.Tensor:
        inputs = collate(list(examples)).on(backbone.workplace)
        return head.all_logits(backbone(inputs["tokens"], inputs["masks"])).log_softmax(-1).cpu()

    with backbone.visiting(), VocabularyHead.lent(backbone) as head:
        for start in range(0, len(chosen), BATCH):
            examples = train.take(chosen[start : start + BATCH])
            targets = torch.tensor([int(example["target"]) for example in examples])
            sums.index_add_(0, targets, torch.cat(in_parts(score, examples)))

    ordinary = ordinary_tokens(tokenizer)
    sizes = torch.tensor([len(members[label]) for label in range(len(labels))])
    means = (sums / sizes.clamp(min=1)[:, None])[:, ordinary]
    contrast = means - (means.sum(0) - means) / max(1, int((sizes > 0).sum()) - 1)
    rankings = {}
    for label in sizes.argsort(stable=True).tolist():  # rare labels choose first
        likely = means[label].argsort(descending=True, stable=True)[: max(PLAUSIBLE, 2 * per_label * len(labels))]
        order = likely[contrast[label, likely].argsort(descending=True, stable=True)]
        rankings[labels[label]] = [ordinary[index] for index in order.tolist()] if sizes[label] else []
    return assign(rankings, per_label, ordinary, kept)
