"""Chinese word segmentation."""

import logging
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any

PART = 50_000  # characters; jieba holds some 300 bytes for each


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
