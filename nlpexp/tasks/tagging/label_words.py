"""A tagger's label words: given, or searched in train after EntLM (Ma et al., NAACL 2022), and then calibrated."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn import functional as F

from nlpexp.data.cache import Example, Examples
from nlpexp.data.splits import sample
from nlpexp.models.backbone import Backbone
from nlpexp.models.heads.fitting import minimize
from nlpexp.models.heads.label_words import VocabularyHead
from nlpexp.models.memory import in_parts
from nlpexp.models.tokens import Tokens, concatenate
from nlpexp.tasks.frame import pieces_of
from nlpexp.tasks.label_words import (
    WordMap,
    assign,
    ordinary_tokens,
    read_word_map,
    require_distinct,
    token_ids,
    words_for,
)
from nlpexp.tasks.tagging.presets import PRESETS
from nlpexp.tasks.tagging.schemes import Scheme

Evidence = Literal["data", "lm", "both", "vocabulary"]

PURITY = 0.6
TOP_GUESSES = 60
# The model is asked about this many sentences for each label, so the search costs the same on any size of corpus.
SENTENCES_PER_LABEL = 40
BATCH = 32
PLAUSIBLE = 400  # tokens, for each label
NAME_LETTERS = 4  # PER and LOC are not the words "per" and "loc"

CALIBRATION_EXAMPLES = 256
ITERATIONS = 100
# Of a label's untuned logit over the words of train; it grows with the root of the number of spans. With too much, a
# few examples are fitted before anything is learned. With too little, many are never fitted.
LEAST_SPREAD, MOST_SPREAD, SPANS_AT_LEAST_SPREAD = 0.7, 3.0, 100
LEAST_REACH = 9.0  # the features are normalised, so the scale bounds how far training can move a logit
BIAS_SPREAD = 3.0  # around their mean; it keeps the bias of a label without examples finite

Words = Mapping[str, Sequence[int]]


def given_words(choice: str | WordMap, labels: Sequence[str], scheme: Scheme, tokenizer: Any) -> dict[str, list[int]]:
    """Token ids for each label but `O`, from a table whose keys may be in any scheme."""
    table, wanted, pairs = read_word_map(choice, PRESETS), labels, set()
    if scheme.has_spans:
        for key, words in list(table.items()):
            mark, kind = scheme.parse(key) or ("", key)  # a bare type gives B and I one word
            for bio in {"B": "B", "S": "B", "U": "B", "M": "I", "E": "I", "L": "I"}.get(mark, "IB"):
                table.setdefault(f"{bio}-{kind}".rstrip("-"), words)
        wanted = labels[1:]
        pairs = {frozenset(("B" + label[1:], "I" + label[1:])) for label in wanted}
    ids = {label: token_ids(label, words, tokenizer) for label, words in words_for(wanted, table).items()}
    require_distinct(ids, tokenizer, may_share=pairs)
    return ids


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
        rankings = {labels[i]: [*_name_tokens(labels[i], tokenizer), *typical.get(i, ())] for i in rare_first}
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
    with backbone.visiting(), VocabularyHead.lent(backbone) as head:
        sums, done = 0, 0
        for part in word_features(backbone, examples):
            classes, done = members[done : done + len(part)], done + len(part)
            sums += F.one_hot(classes, len(labels)).T.float() @ part.cpu()  # type: ignore[assignment]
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
    inside = [example | {"starts": example["starts"][example["labels"] != outside]} for example in examples]
    labels = (label for example in examples for label in example["labels"].tolist() if label != outside)
    with backbone.visiting(), VocabularyHead.lent(backbone) as head:
        for part in word_features(backbone, inside):
            logits = head.all_logits(part)
            for best in logits.topk(min(TOP_GUESSES, logits.shape[1])).indices.tolist():
                guesses[next(labels)].update(best)
    return guesses


@dataclass(frozen=True)
class Calibration:
    """Scales and shifts the label words' logits to fit train, so that `O` can be a plain zero.

    Untuned, a word's own token lies some 30 logits above any label word, by a gap that differs from word to word. Where
    `O` is that token, a short run is spent on closing the gap for the words that it sees, and learns little of others.
    """

    scale: float
    biases: dict[str, float]


@torch.no_grad()
def fit_calibration(
    backbone: Backbone, train: Examples, labels: Sequence[str], words: Words, spans: int, earlier: Calibration | None
) -> Calibration:
    """The scale, and the biases of `earlier`'s labels, stay as they were."""
    examples: Sequence[Example] = train.take(sample(range(len(train)), size=CALIBRATION_EXAMPLES, seed=0))
    distinct = list(dict.fromkeys(map(tuple, words.values())))
    with backbone.visiting(), VocabularyHead.lent(backbone) as head:
        rows = [torch.tensor(ids, device=backbone.workplace) for ids in distinct]
        features = torch.cat(list(word_features(backbone, examples)))
        logits = torch.stack([head.logits(features, ids).mean(1) for ids in rows], 1).cpu().double()
        reach = float(
            features.norm(dim=1).mean() * torch.stack([head.weight[ids].mean(0).norm() for ids in rows]).mean()
        )
    spread = min(MOST_SPREAD, LEAST_SPREAD * max(1, spans / SPANS_AT_LEAST_SPREAD) ** 0.5)
    scale = max(spread / max(1e-3, float(logits.std(0, correction=0).mean())), LEAST_REACH / reach)
    scale = earlier.scale if earlier else scale
    columns = {label: distinct.index(tuple(words[label])) if label in words else len(distinct) for label in labels}
    targets = torch.tensor(list(columns.values()))[concatenate([example["labels"] for example in examples])]
    biases = _biases(scale * logits, targets, has_outside=len(words) < len(labels))
    fitted = {label: round(biases[columns[label]], 3) for label in words}
    return Calibration(float(f"{scale:.4g}"), fitted | (earlier.biases if earlier else {}))


def _biases(logits: Tensor, targets: Tensor, *, has_outside: bool) -> list[float]:
    means = logits.mean(0)
    shifts = torch.zeros_like(means, requires_grad=True)

    def objective() -> Tensor:
        loss = F.cross_entropy(F.pad(logits - means + shifts, (0, int(has_outside))), targets, reduction="sum")
        return loss + ((shifts - shifts.mean()) / BIAS_SPREAD).square().sum() / 2

    minimize(objective, [shifts], iterations=ITERATIONS, history=ITERATIONS)
    return (shifts.detach() - means).tolist()
