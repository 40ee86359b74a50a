"""TF-IDF, for the baselines."""

from collections.abc import Sequence
from typing import Any

import regex

CHARACTERS_READ = 2000  # of each text
MAX_FEATURES = 200_000

# A word, or one character of a script that has no spaces. Pairs of these are then pairs of words, or of characters.
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TERM = regex.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+|\S")


def terms(text: str) -> list[str]:
    return _TERM.findall(text[:CHARACTERS_READ]) or [""]


def fit_tfidf(texts: Sequence[str], *, pairs: bool = True) -> Any:
    """A vectorizer of lower-case terms, and of neighbouring `pairs` of them. Its rows have unit length."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    options = {"tokenizer": terms, "token_pattern": None, "sublinear_tf": True, "max_features": MAX_FEATURES}
    return TfidfVectorizer(ngram_range=(1, 1 + pairs), **options).fit(texts)


def is_unspaced(texts: Sequence[str]) -> bool:
    text = "".join(own[:200] for own in texts[:500])
    return 5 * len(regex.findall(f"[{_UNSPACED}]", text)) > len(text)
