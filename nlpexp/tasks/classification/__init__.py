"""Classification of a text or a pair of texts: one label, several, or a number."""

from nlpexp.tasks.classification.task import Classification

__all__ = ["Classification"]
