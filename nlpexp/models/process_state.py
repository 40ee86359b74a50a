"""Called as a library, nlpexp leaves the process as it found it, and its threads do not disturb each other."""

import threading
from collections.abc import Iterator
from contextlib import ContextDecorator, ExitStack, contextmanager

import numpy as np
import torch
import transformers


class _Settings(ContextDecorator):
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


class _Turns:
    """The random state is the whole process's too, so one thread at a time may use it."""

    def __init__(self) -> None:
        self._turn = threading.Condition(threading.RLock())
        self._waiting: set[int] = set()

    @contextmanager
    def taken(self) -> Iterator[None]:
        self._waiting.add(thread := threading.get_ident())
        with self._turn:
            self._waiting.discard(thread)
            yield

    def let_others_in(self) -> None:
        """During its turn, however often a thread has taken that."""
        if self._waiting:
            self._turn.wait(0.001)


_NO_BAR = {"disable": True}
_TURNS = _Turns()

library_settings = _Settings()
"""Silences transformers, whose warnings are of things that nlpexp checks itself, and chooses among torch's attention
kernels. It is a decorator too, and is enough for work that draws no random numbers."""


@contextmanager
def preserving_process_state() -> Iterator[None]:
    """With `library_settings`, and torch's random state is this thread's until it is given back. A decorator too."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with library_settings, _TURNS.taken(), torch.random.fork_rng(gpus):
        yield


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch and NumPy, whose global generator transformers draws from. For use while the state is preserved.

    Nothing that was drawn before matters here, so threads that wait for the random state go first.
    """
    with _TURNS.taken():
        _TURNS.let_others_in()
        before = np.random.get_state()
        torch.manual_seed(seed)
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(before)
