"""All that each release stored still opens, predicts the same, is found finished, and resumes."""

import math
from pathlib import Path

import pytest

import nlpexp
from tests.support.commands import Run, succeed
from tests.support.stored import RELEASES, index_of

INDEXES = {release: index_of(folder) for release, folder in RELEASES.items()}
SAVED = [(release, folder) for release, index in INDEXES.items() for folder in index["saved"]]
RUNS = [(release, folder) for release, folder in SAVED if INDEXES[release]["saved"][folder]["command"]]


def holds(old, new):
    """A later release may add keys to a row, and round differently."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and holds(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(holds, old, new))
    return math.isclose(old, new, abs_tol=2e-3) if isinstance(old, float) else old == new


def trains_nothing(command):
    def stamps():
        return {path: path.stat().st_mtime_ns for path in Path().glob("*/*/model/**/*.safetensors")}

    before = stamps()
    succeed(*command)
    return before and stamps() == before


@pytest.mark.parametrize(("release", "folder"), SAVED)
def test_predicts_the_same(folder, stored):
    saved = stored["saved"][folder]
    assert holds(saved["predictions"], nlpexp.load(folder, device="cpu").predict(saved["inputs"]))


@pytest.mark.parametrize(("release", "folder"), RUNS)
def test_run_is_found_finished(folder, stored):
    assert trains_nothing(stored["saved"][folder]["command"])


@pytest.mark.parametrize("release", RELEASES)
def test_sweep_is_found_finished(stored):
    assert trains_nothing(stored["sweep"]["command"])


@pytest.mark.parametrize("release", RELEASES)
def test_killed_run_resumes(stored):
    history = Path("runs/killed/history.jsonl")
    first = history.read_text().splitlines()[:40]
    succeed(*stored["killed"]["command"])
    assert history.read_text().splitlines()[:40] == first
    assert holds(stored["killed"]["losses"], Run("runs/killed").column("loss"))


@pytest.mark.parametrize("release", [release for release, index in INDEXES.items() if "index" in index])
def test_search_index_finds_the_same(stored):
    saved = stored["index"]
    assert holds(saved["found"], nlpexp.load_index(saved["folder"]).search(saved["query"], k=3))
