"""Called as a library, nlpexp leaves the process as it found it."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
import transformers


class _Settings:
    """Of the whole process. Threads may overlap, so the first one in makes them, and the last one out undoes them."""

    def __init__(self) -> None:
        self._lock, self._inside, self._undo = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                logger = transformers.logging.get_logger()
                self._undo.callback(logger.setLevel, logger.level)
                logger.setLevel(transformers.logging.ERROR)
                hook = transformers.logging.set_tqdm_hook(lambda bar, given, named: bar(*given, **named | _NO_BAR))
                self._undo.callback(transformers.logging.set_tqdm_hook, hook)
                # On recent cards torch prefers cuDNN's attention, which plans anew for each shape. Ours seldom recur.
                self._undo.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._undo.close()


_NO_BAR = {"disable": True}
_SETTINGS = _Settings()


@contextmanager
def preserving_process_state() -> Iterator[None]:
    """Silence transformers, whose warnings are of things that nlpexp checks itself, and give back torch's random state.

    It also chooses among torch's attention kernels. It is a decorator too.
    """
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with _SETTINGS, torch.random.fork_rng(gpus):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch and NumPy, whose global generator transformers draws from. For use while the state is preserved."""
    before = np.random.get_state()
    torch.manual_seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(before)
