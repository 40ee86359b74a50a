"""`trainer.deterministic`: on a GPU, only kernels that add in a fixed order. A CPU's do anyway."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from nlpexp.errors import ConfigError
from nlpexp.io.environment import environment, unless_set


@contextmanager
def deterministic_kernels() -> Iterator[None]:
    before, warns = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True)
    try:
        with environment(**unless_set(CUBLAS_WORKSPACE_CONFIG=":4096:8")):
            yield
    except RuntimeError as error:
        kernel, found, _ = str(error).partition(" does not have a deterministic implementation")
        if not found:
            raise
        raise ConfigError(
            f"trainer.deterministic=true, but this model needs {kernel}, which adds in any order on this device. "
            "Drop the key; the run resumes."
        ) from error
    finally:
        torch.use_deterministic_algorithms(before, warn_only=warns)
