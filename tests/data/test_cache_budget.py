import os
import time
from pathlib import Path

import numpy as np
import pytest

from nlpexp.data.cache import cached, cached_arrays
from nlpexp.data.cache_budget import VARIABLE, end_use, note_use, prune
from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError
from tests.support.commands import write

CACHE = Path("cache")
SIZE = 100_000


def encode(key):
    rows = [{"ids": np.zeros(SIZE, np.int8), "length": 1, "record": 0}]
    return cached(CACHE, key * 32, lambda _: rows, Findings())


def grow_old(days):
    for file in CACHE.rglob("*"):
        os.utime(file, (then := file.stat().st_mtime - days * 86400, then))


def kept():
    return {file.name[0] for file in CACHE.rglob("*") if file.is_file() and file.stat().st_size >= SIZE}


def test_what_was_used_longest_ago_goes_first(monkeypatch):
    for make in (
        lambda: encode("a"),
        lambda: write(f"cache/audio/{'b' * 64}", "x" * SIZE),
        lambda: cached_arrays(CACHE, f"transr-{'c' * 32}-16-5", lambda: {"x": np.zeros(SIZE, np.int8)}),
        lambda: write(f"cache/given/{'0' * 16}/dev.jsonl", "x" * SIZE),
        lambda: write(f"cache/layers/{'e' * 32}.safetensors", "x" * SIZE),
        lambda: encode("a"),
    ):
        make()
        end_use()
        grow_old(1)
    monkeypatch.setenv(VARIABLE, str(3.5 * SIZE / 2**30))
    encode("f")
    assert kept() == {"a", "e", "f"}


def test_what_is_in_use_or_not_ours_stays(monkeypatch):
    mine = ["cache/mine.arrow", f"cache/{'1' * 32}.json", "cache/layers/mine.safetensors", "cache/given/x/train.jsonl"]
    for name in mine:
        write(name, "mine")
    encode("a")
    clip = Path(write(f"cache/audio/{'b' * 64}", "x" * SIZE))
    end_use()
    grow_old(1)
    monkeypatch.setenv(VARIABLE, "0")
    note_use(CACHE, clip)
    encode("c")
    for _ in range(2):  # looking at a process's lock does not make it younger
        time.sleep(0.02)
        prune(CACHE)
    assert kept() == {"b", "c"}
    end_use()
    prune(CACHE)
    assert not kept() and all(Path(name).exists() for name in mine)


def test_budget_must_be_a_size(monkeypatch):
    monkeypatch.setenv(VARIABLE, "20GB")
    with pytest.raises(ConfigError, match=VARIABLE):
        encode("a")
