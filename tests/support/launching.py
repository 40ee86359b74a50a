"""A run that every launcher must reproduce."""

from functools import cache

import pytest

from tests.support.commands import Run, train
from tests.support.tiny import SCRATCH

# Full tuning spares each worker the import of peft.
SAME = ("adapter=full", "optimizer.lr=1e-3", "model.dropout=0", "trainer.max_steps=4")


@cache
def expected_losses():
    return pytest.approx(train(*SAME, f"run_dir={SCRATCH}/one-process").column("loss"), abs=1e-4)


def assert_one_run(folder, processes=2):
    assert Run(folder).column("loss") == expected_losses()
    assert Run(folder).json("environment.json")["hardware"]["processes"] == processes
    assert Run(folder).metrics
