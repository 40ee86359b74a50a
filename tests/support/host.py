"""The state of a program that calls nlpexp."""

import csv
import logging
import os
import random
import signal
from contextlib import contextmanager

import datasets
import numpy as np
import torch
import transformers


def process_state():
    return {
        "environment": dict(os.environ),
        "random": (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
        "transformers": (transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()),
        "datasets": datasets.are_progress_bars_disabled(),
        "logging": (logging.root.level, logging.root.manager.disable, logging.getLogger("nlpexp").level),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "csv": csv.field_size_limit(),
    }


@contextmanager
def process_unchanged():
    """Fails if the block does not leave the process as the host program set it up."""
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_info()
    try:
        before = process_state()
        yield
        after = process_state()
    finally:
        transformers.logging.set_verbosity(level)
    assert {key for key in before if before[key] != after[key]} == set()
