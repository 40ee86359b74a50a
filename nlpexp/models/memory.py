"""Running out of device memory: what can be split is split, and anything else names the key to change."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

import torch

from nlpexp.errors import TrainingError
from nlpexp.models.allocator import give_back_freed_memory

log = logging.getLogger(__name__)

Item = TypeVar("Item")
T = TypeVar("T")

SIGNS = ("can't allocate memory", "out of memory", "ALLOC_FAILED")  # the host's; CUDA's and MPS's; cuBLAS's and cuDNN's


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(sign in str(error) for sign in SIGNS)


def release() -> None:
    gc.collect()
    give_back_freed_memory()
    torch.cuda.empty_cache()


@contextmanager
def needing_memory(purpose: str, advice: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(f"Out of memory {purpose}. {advice}") from error


def in_parts(run: Callable[[Sequence[Item]], T], examples: Sequence[Item]) -> list[T]:
    """One result for all the examples, or one for each of the consecutive parts that fit."""
    try:
        return [run(examples)]
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    if len(examples) == 1:  # outside the `except` block, whose traceback holds on to the activations
        raise TrainingError("Out of memory on a single example. Lower task.max_length.")
    release()
    half = len(examples) // 2
    log.warning("Out of memory on %d examples; going on with %d at a time", len(examples), len(examples) - half)
    return in_parts(run, examples[:half]) + in_parts(run, examples[half:])
