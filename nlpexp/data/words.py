"""Chinese word segmentation."""

import logging
import warnings


def chinese_words(text: str) -> list[str]:
    """jieba's words, which join up to the text again. It leaves spaced languages at their spaces."""
    with warnings.catch_warnings(action="ignore"):
        import jieba

    jieba.setLogLevel(logging.ERROR)
    return jieba.lcut(text)
