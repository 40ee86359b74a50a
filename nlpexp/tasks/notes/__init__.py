"""One causal language model that embeds a note and writes its tags and category (NoteLLM; Zhang et al., WWW 2024)."""

from nlpexp.tasks.notes.task import Notes

__all__ = ["Notes"]
