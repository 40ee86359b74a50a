"""Further pre-training of an encoder on plain text."""

from nlpexp.tasks.masked_lm.task import MaskedLM

__all__ = ["MaskedLM"]
