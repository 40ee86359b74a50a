from pathlib import Path

import numpy as np
import pytest

from nlpexp.config.stored import resolve
from nlpexp.data.cache import cached_arrays
from nlpexp.runs.preparation.steps import prepare
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import short, write
from tests.support.tiny import tiny


@pytest.fixture
def encodes(monkeypatch):
    """Prepares a small set, and says whether it had to encode it."""
    calls, encode = [], Tagging.encode
    monkeypatch.setattr(Tagging, "encode", lambda *arguments: calls.append(1) or encode(*arguments))
    write("a.txt", "Mira B-PER\nleft O\n")

    def run(*more):
        calls.clear()
        run.prepared = prepare(
            resolve(short("dataset=files", "dataset.train=a.txt", "dataset.dev=a.txt", "cache_dir=c", *more))
        )
        return bool(calls)

    assert run()
    return run


def test_cache_outlives_settings_that_do_not_touch_it(encodes):
    assert not encodes("optimizer.lr=1", "seed=5", "adapter=full")


@pytest.mark.parametrize("change", ["tokenizer", "setting", "row"])
def test_cache_is_rebuilt(encodes, change):
    if change == "row":
        write("a.txt", "Mira B-PER\nlent O\n")
    more = {"tokenizer": [f"model.tokenizer_name={tiny('bert')}"], "setting": ["task.max_length=4"], "row": []}
    assert encodes(*more[change])


def flip_the_middle(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


def test_arrays_that_are_damaged_in_the_middle_are_computed_again():
    cached_arrays(Path("c"), "key", lambda: {"a": np.zeros(1000)})
    [file] = Path("c").glob("*.safetensors")
    assert not cached_arrays(Path("c"), "key", lambda: {"a": np.ones(1000)})["a"].any()
    file.write_bytes(flip_the_middle(file.read_bytes()))
    assert cached_arrays(Path("c"), "key", lambda: {"a": np.ones(1000)})["a"].all()


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 2], flip_the_middle])
def test_damaged_cache_is_rebuilt(encodes, damage):
    for file in Path("c").glob("*.arrow"):
        data = file.read_bytes()
        file.unlink()
        file.write_bytes(damage(data))
    assert encodes()


def test_findings_come_back_from_the_cache(encodes):
    assert encodes("task.max_length=4")
    assert not encodes("task.max_length=4")
    assert encodes.prepared.splits["train"].findings.count("windowed") == 1
