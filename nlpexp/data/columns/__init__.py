"""Which column holds which field."""

from nlpexp.data.columns.choice import choose_columns

__all__ = ["choose_columns"]
