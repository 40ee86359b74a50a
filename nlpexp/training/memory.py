"""Micro-batches that do not fit in memory."""

import logging

from nlpexp.errors import TrainingError
from nlpexp.models.memory import release

log = logging.getLogger(__name__)


def smaller_budget(tokens: int, examples: int, *, can_split: bool, key: str = "trainer.max_tokens") -> int:
    """The token limit to try after a micro-batch of this size did not fit. Call it outside the `except` block,
    whose traceback holds on to the activations."""
    if examples == 1:
        raise TrainingError(
            f"Out of memory on a single example of {tokens} tokens. "
            "Lower task.max_length, or set trainer.gradient_checkpointing=true."
        )
    if not can_split:
        raise TrainingError(
            f"Out of memory on a micro-batch of {tokens} tokens, which a sharding engine cannot split as it runs. "
            f"Run the same command with {key}={tokens // 2}; the result will be the same."
        )
    release()
    log.warning("Out of memory on %d tokens; going on with micro-batches of at most %d", tokens, tokens // 2)
    return tokens // 2
