"""Settings of the whole process, which a command may change and a library must not."""

import ctypes
import gc
import os
import platform

KERNELS_KEPT = 128  # enough for one pass


def keep_freed_memory() -> None:
    """glibc hands freed activations back to the system after each pass, and the next pass faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, fast_bins = -1, -3, 1
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
        ctypes.CDLL(None).mallopt(fast_bins, 0)  # scraps kept in them stop freed activations from joining up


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
