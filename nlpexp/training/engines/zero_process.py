"""What DeepSpeed needs of the process, for as long as it is in use."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nlpexp.errors import import_extra
from nlpexp.io.environment import environment, unless_set


@contextmanager
def using_deepspeed(device: torch.device) -> Iterator[Any]:
    # Its operators are built with ninja, and the environment that holds ninja may not be activated.
    path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    with environment(PATH=path, **unless_set(DS_ACCELERATOR="cpu") if device.type == "cpu" else {}):
        deepspeed: Any = import_extra("deepspeed", extra="deepspeed", needed_by="launcher=deepspeed")
        # On a CPU it would spend minutes compiling this operator, which only speeds up tensor-parallel sums.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        level = deepspeed.utils.logger.level
        deepspeed.utils.logger.setLevel(logging.ERROR)
        try:
            with warnings.catch_warnings():
                # These are its own calls, not the user's.
                warnings.filterwarnings("ignore", r"`torch\.distributed\.\w+` is deprecated")
                yield deepspeed
        finally:
            deepspeed.utils.logger.setLevel(level)
