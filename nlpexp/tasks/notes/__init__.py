"""One model embeds a note and gives its tags and category: a causal one, as in NoteLLM, or an encoder."""

from nlpexp.tasks.notes.task import Notes

__all__ = ["Notes"]
