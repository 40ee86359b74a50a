"""Text to text: a causal language model, tuned on inputs and their answers."""

from nlpexp.tasks.generation.task import Generation

__all__ = ["Generation"]
