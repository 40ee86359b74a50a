"""How near a written text is to its references: BLEU and chrF by sacrebleu, and ROUGE by rouge-score."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from nlpexp.data.language import chinese_words


class Words:
    """Words without the punctuation."""

    def tokenize(self, text: str) -> list[str]:
        return [word for word in chinese_words(text.casefold()) if any(char.isalnum() for char in word)]


@cache
def _rouge(kinds: tuple[str, ...]) -> Any:
    from rouge_score.rouge_scorer import RougeScorer

    return RougeScorer(kinds, tokenizer=Words())


def rouge(text: str, references: Sequence[str], *kinds: str) -> dict[str, float]:
    """The F1 of each kind, such as `rougeL`, against its best reference."""
    return {kind: float(score.fmeasure) for kind, score in _rouge(kinds).score_multi(references, text).items()}


@cache
def _metric(name: str, **options: Any) -> Any:
    """BLEU is over as many orders as the texts have, so that short answers can score."""
    from sacrebleu.metrics import BLEU, CHRF

    return BLEU(effective_order=True, force=True, **options) if name == "bleu" else CHRF()


def ngram_counts(name: str, text: str, references: Sequence[str], tokenizer: str = "13a") -> list[int]:
    """One text's part in `bleu` or `chrf`. The counts of a corpus are the sum of those of its texts."""
    return _metric(name, tokenize=tokenizer)._extract_corpus_statistics([text], [[one] for one in references])[0]


def corpus_score(name: str, counts: Sequence[Sequence[int]]) -> float:
    return min(1.0, _metric(name)._compute_score_from_stats(np.sum(counts, 0).tolist()).score / 100)


def sentence_bleu(words: Sequence[str], reference: Sequence[str]) -> float:
    """An order without a match counts as a tenth of one."""
    bleu = _metric("bleu", tokenize="none", smooth_method="floor")
    return min(1.0, bleu.sentence_score(" ".join(words), [" ".join(reference)]).score / 100)
