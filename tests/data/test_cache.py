from pathlib import Path

import pytest

from nlpexp.runs.config import compose
from nlpexp.runs.preparation import prepare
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
            compose(short("dataset=files", "dataset.train=a.txt", "dataset.dev=a.txt", "cache_dir=c", *more))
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


def test_damaged_cache_is_rebuilt(encodes):
    for file in Path("c").glob("*.arrow"):
        data = file.read_bytes()
        file.unlink()
        file.write_bytes(data[: len(data) // 2])
    assert encodes()


def test_findings_come_back_from_the_cache(encodes):
    assert encodes("task.max_length=4")
    assert not encodes("task.max_length=4")
    assert encodes.prepared.splits["train"].findings.count("windowed") == 1
