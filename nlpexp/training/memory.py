"""Running out of device memory."""

import gc
import logging

import torch

from nlpexp.errors import TrainingError

log = logging.getLogger(__name__)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or "can't allocate memory" in str(error)


def smaller_budget(tokens: int, examples: int, *, can_split: bool) -> int:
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
            f"Run the same command with trainer.max_tokens={tokens // 2}; it resumes, with the same updates."
        )
    gc.collect()
    torch.cuda.empty_cache()
    log.warning("Out of memory on %d tokens; going on with micro-batches of at most %d", tokens, tokens // 2)
    return tokens // 2
