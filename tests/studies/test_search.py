"""A search's space, and its journal after a kill or a full disk."""

import errno
import os
from pathlib import Path

import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from nlpexp.errors import ConfigError, RunError
from nlpexp.studies.search import Search
from nlpexp.studies.sweep import Sweep
from tests.support.commands import refusal, unnamed

JOURNAL = Path("sweep/optuna.journal")


def search(*space):
    return Search(Sweep(unnamed("hydra.sweep.dir=sweep", "sweep.search=tpe", "sweep.trials=3", *space)), "f1", True)


def names(*space):
    return [job.name for job in search(*space).jobs()]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("int(interval(4,16))", IntDistribution(4, 16)),
        ("tag(log,int(interval(4,16)))", IntDistribution(4, 16, log=True)),
        ("tag(log,range(1,65))", IntDistribution(1, 64, log=True)),
        ("range(4,17,4)", IntDistribution(4, 16, step=4)),
        ("interval(4,16)", FloatDistribution(4, 16)),
    ],
)
def test_space_is_as_hydra_means_it(given, expected):
    assert search(f"adapter.alpha={given}").space == {"adapter.alpha": expected}


@pytest.mark.parametrize(
    "given", ["tag(log,range(4,17,4))", "tag(log,choice(4,8))", "tag(log,range(0,9))", "interval(9,2)"]
)
def test_scale_that_cannot_be_drawn_is_refused(given):
    with pytest.raises(ConfigError, match=r"adapter\.alpha="):
        search(f"adapter.alpha={given}")


def test_fractions_for_a_whole_number_are_refused_before_any_trial():
    keys = unnamed("hydra.sweep.dir=sweep", "sweep.search=tpe", "adapter.rank=interval(4,16)")
    assert "adapter.rank=4.0" in refusal("train", "-m", *keys)
    assert not JOURNAL.exists()


@pytest.mark.parametrize("torn", [b'{"op_code":5,"wor', b'{"op_co{"op_code":5}\n{"op_code":5}\n'])
def test_search_goes_on_after_a_torn_write_and_a_lock_that_was_left(torn, monkeypatch):
    space = "adapter.rank=int(interval(1,1000))"
    before = names(space)
    JOURNAL.write_bytes(JOURNAL.read_bytes() + torn)
    Path(f"{JOURNAL}.lock").symlink_to(JOURNAL)
    monkeypatch.delattr(os, "symlink")  # on Windows it takes a privilege
    assert names(space) == names(space) == before and len(before) == 3


def test_full_disk_is_named(monkeypatch):
    def fail(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    jobs = search("adapter.rank=4,8").jobs()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(RunError, match=r"optuna\.journal cannot be written"):
        next(jobs)
