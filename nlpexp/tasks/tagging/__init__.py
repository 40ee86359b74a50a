"""Word tagging: named entities, chunks, parts of speech, aspects and slots."""

from nlpexp.tasks.tagging.task import Tagging

__all__ = ["Tagging"]
