"""When glibc gives freed memory back to the system. Its settings are of the whole process, and last."""

import ctypes
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD, FAST_BINS = -1, -3, 1


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def keep_freed_memory() -> None:
    """glibc hands freed activations back to the system after each pass, and the next pass faults them in again."""
    # Scraps kept in the fast bins stop freed activations from joining up.
    _set({TRIM_THRESHOLD: 2**30, MMAP_THRESHOLD: 2**25, FAST_BINS: 0})


def give_back_large_blocks() -> None:
    """For sharded weights on a CPU. Each gathered layer would leave a hole in the heap that the next does not fit."""
    _set({MMAP_THRESHOLD: 2**18})


def give_back_freed_memory() -> None:
    """A freed model's place in the heap stays resident, and the next model may not be put there."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
