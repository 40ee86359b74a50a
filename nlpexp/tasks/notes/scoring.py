"""Scores of retrieval, categories and tags."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import numpy as np

from nlpexp.data.language import chinese_words
from nlpexp.tasks.shapes import Scores

TAG_SCORES = ("tag_f1", "tag_precision", "tag_recall", "bleu4", "rouge1", "rouge2", "rougeL")


def score_ranks(ranks: Sequence[int], cutoffs: Sequence[int]) -> Scores:
    found = np.array(ranks)
    return {f"recall@{k}": float((found <= k).mean()) for k in cutoffs} | {"mrr": float((1 / found).mean())}


def bare(category: str) -> str:
    return "".join(category.split()).rstrip("。.")


def score_categories(gold: Sequence[str], written: Sequence[str], known: Collection[str]) -> Scores:
    real = set(map(bare, known))
    return {
        "accuracy": float(np.mean([bare(a) == bare(b) for a, b in zip(gold, written, strict=True)])),
        "illusion_rate": float(np.mean([bare(category) not in real for category in written])),
    }


class _Words:
    """Words without the punctuation."""

    def tokenize(self, text: str) -> list[str]:
        return [word for word in chinese_words(text.casefold()) if any(char.isalnum() for char in word)]


@cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(["rouge1", "rouge2", "rougeL"], tokenizer=_Words())


def score_tags(gold: Sequence[str], written: Sequence[str]) -> Scores:
    """Of one note. BLEU is cumulative, over as many orders as a short answer has."""
    from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu

    true, guessed = ({tag.casefold() for tag in side} for side in (gold, written))
    texts = ["，".join(side) for side in (gold, written)]
    reference, words = map(_Words().tokenize, texts)
    bleu = sentence_bleu([reference], words, smoothing_function=SmoothingFunction().method1, auto_reweigh=True)
    hits = len(true & guessed)
    overlaps = {name: float(score.fmeasure) for name, score in _rouge().score(*texts).items()}
    if len(reference) == 1:  # it has no pair of words to match
        overlaps["rouge2"] = float(words == reference)
    return {
        "tag_f1": 2 * hits / (len(true) + len(guessed)),
        "tag_precision": hits / max(1, len(guessed)),
        "tag_recall": hits / len(true),
        "bleu4": float(bleu),
    } | overlaps
