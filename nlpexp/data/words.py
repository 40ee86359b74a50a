"""Chinese word segmentation."""

import logging
import warnings
from functools import cache
from typing import Any


@cache
def _jieba() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba

    level = jieba.default_logger.level
    jieba.setLogLevel(logging.ERROR)  # it tells of loading its dictionary
    jieba.initialize()
    jieba.setLogLevel(level)
    return jieba


def chinese_words(text: str) -> list[str]:
    """jieba's words, which join up to the text again. It leaves spaced languages at their spaces."""
    return _jieba().lcut(text)
