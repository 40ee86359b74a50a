"""Settings of the whole process, which a command may change and a library must not."""

import gc
import os

from nlpexp.models.allocator import keep_freed_memory

KERNELS_KEPT = 128  # enough for one pass


def keep_few_kernels() -> None:
    """oneDNN keeps kernels for 1,024 shapes. A packed row's length seldom recurs, so they only fill and split the heap.

    It reads these at its first product.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS_KEPT))


def collect_old_objects_seldom() -> None:
    """Importing torch and transformers makes a million lasting objects, and each full collection walks them all."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)


def tune_for_batches() -> None:
    keep_freed_memory()
    keep_few_kernels()
