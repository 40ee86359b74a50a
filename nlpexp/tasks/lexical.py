"""TF-IDF."""

from collections.abc import Sequence
from typing import Any

import regex

from nlpexp.data.language import UNSPACED

CHARACTERS_READ = 2000  # of each text
MAX_FEATURES = 200_000

# A word, or one character of a script that has no spaces. Pairs of these are then pairs of words, or of characters.
_TERM = regex.compile(rf"{UNSPACED}|(?:(?!{UNSPACED})\w)+|\S")


def terms(text: str) -> list[str]:
    return _TERM.findall(text[:CHARACTERS_READ]) or [""]


def vectorizer(*, pairs: bool = True, **options: Any) -> Any:
    """Of lower-case terms, and of neighbouring `pairs` of them. Its rows have unit length."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    return TfidfVectorizer(
        ngram_range=(1, 1 + pairs), tokenizer=terms, token_pattern=None, sublinear_tf=True, **options
    )


def fit_tfidf(texts: Sequence[str], *, pairs: bool = True, most: int = MAX_FEATURES) -> Any:
    return vectorizer(pairs=pairs, max_features=most).fit(texts)
