"""The language of texts, scripts that put no spaces between words, and Chinese word segmentation."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import regex

# Classes of the `regex` module.
HAN = r"\p{Han}"
CJK = rf"[{HAN}\p{{Hiragana}}\p{{Katakana}}]"
"""A character of these is a syllable or a word, and so a unit of its own."""
UNSPACED = rf"[{CJK[1:-1]}\p{{Thai}}]"

LEAST_SHARE = 0.2  # of the characters; a Chinese one says about as much as four letters
TEXTS_READ, CHARACTERS_READ = 500, 200
LEAST_LANGUAGE, LEAST_VOTES = 0.1, 3  # of the texts, for a language to count
SURE_OF_ONE, SURE_OF_ALL = 0.5, 0.9
DIALECTS = {"wuu": "zh", "yue": "zh", "pcm": "en", "arz": "ar", "ary": "ar"}  # short texts pass for these
PART = 50_000  # characters; jieba holds some 300 bytes for each


def count(script: str, text: str) -> int:
    return len(regex.findall(script, text))


def is_written_in(script: str, texts: Iterable[str]) -> bool:
    """Judged by the opening of the first texts."""
    opening = "".join(text[:CHARACTERS_READ] for text in islice(texts, TEXTS_READ))
    return count(script, opening) > LEAST_SHARE * len(opening)


def is_unspaced(texts: Iterable[str]) -> bool:
    return is_written_in(UNSPACED, texts)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def _language(text: str) -> tuple[str, float]:
    code, chance = _identifier().classify(text.lower())  # it knows few words in capitals
    return DIALECTS.get(code, code), chance


def languages_of(texts: Sequence[str]) -> tuple[str, ...]:
    """ISO 639 codes: those of a tenth of the texts or more, the commonest first. Short texts are judged together.

    Plain letters that are clearly of no language, such as codes or a few commands, count as English.
    """
    openings = [text[:CHARACTERS_READ] for text in texts[:TEXTS_READ]]
    votes = Counter(code for code, chance in map(_language, openings) if chance > SURE_OF_ONE)
    common = [code for code, rows in votes.most_common() if rows >= max(LEAST_VOTES, LEAST_LANGUAGE * len(openings))]
    if common:
        return tuple(common)
    code, chance = _language(together := " ".join(openings))
    return ("en" if chance < SURE_OF_ALL and together.isascii() else code,)


@cache
def _jieba() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba

    level = jieba.default_logger.level
    jieba.setLogLevel(logging.ERROR)  # it tells of loading its dictionary
    jieba.initialize()
    jieba.setLogLevel(level)
    return jieba


def each_chinese_word(text: str) -> Iterator[str]:
    """jieba's words, which join up to the text again. It leaves spaced languages at their spaces."""
    for start in range(0, len(text), PART):
        yield from _jieba().cut(text[start : start + PART])


def chinese_words(text: str) -> list[str]:
    return list(each_chinese_word(text))
