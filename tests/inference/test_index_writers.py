"""An index under several writers, after a rebuild, and with unusual ids."""

import os
import runpy
import shutil
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faiss
import numpy as np
import pytest

import nlpexp
from nlpexp.errors import DataError, RunError
from nlpexp.inference.index import index as indexing
from nlpexp.inference.index import vectors
from nlpexp.inference.predictor import Predictor
from tests.support.commands import refusal, succeed, train, write
from tests.support.notes import ROWS, encoder
from tests.support.processes import forked
from tests.support.tiny import SCRATCH

TITLES = [row["title"] for row in ROWS]


@pytest.fixture(scope="module")
def run():
    return nlpexp.Run(train(*encoder(f"run_dir={SCRATCH}/written")).folder)


def held(index):
    """Each note's title, by its id."""
    notes = index.search("Rye", k=np.int64(1000))[0]["nearest"]
    assert len(notes) == len(index)
    return {note["id"]: note["title"] for note in notes}


def assert_whole(index, titles):
    assert sorted(held(index).values()) == sorted(titles)
    assert [row["nearest"][0]["title"] for row in index.search(titles, k=1)] == titles


@pytest.mark.parametrize("is_shared", [True, False])
def test_four_threads_lose_nothing_and_add_nothing_twice(run, monkeypatch, is_shared):
    indexes = [indexing.Index(Path("index"), run.model) for _ in range(4)]
    embedded, one_at_a_time, plain = threading.Barrier(4), threading.Lock(), Predictor.vectors_of

    def together(*arguments):
        """All have seen the same index before the first writes."""
        with one_at_a_time:
            found = plain(*arguments)
        embedded.wait(60)
        return found

    with monkeypatch.context() as patch, ThreadPoolExecutor(4) as pool:
        patch.setattr(Predictor, "vectors_of", together)
        changes = list(pool.map(lambda n: indexes[0 if is_shared else n].add([*TITLES[n::4], "Of all"]), range(4)))
    assert (sum(own.added for own in changes), sum(own.unchanged for own in changes)) == (49, 3)
    assert_whole(indexes[0], [*TITLES, "Of all"])


def test_four_processes_make_one_index_and_lose_nothing(run):
    files = [write(f"{n}.jsonl", [{"title": title} for title in TITLES[n::4]]) for n in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda file: forked("index", f"run={run.folder}", f"input={file}", "output=index"), files)
        )
    assert all("12 added" in result.out for result in results), results
    assert_whole(nlpexp.load_index("index"), TITLES)


@pytest.mark.parametrize("long", ["9" * 20, "9" * 5000, 10**15 - 1, "٣"], ids=["20", "5000", "15", "arabic"])
def test_no_id_is_given_out_twice(run, long):
    index, seen = run.index([{"id": long, "title": "Long"}], "index"), set()
    for title in ("Rye", "Tea", "Hills"):
        assert index.add([title]).added == 1
    for title in ("Oats", "Figs"):
        seen |= held(index).keys()
        index.remove([max(id for id in held(index) if id != long)])
        index.add([title])
        assert len(held(index).keys() - seen) == 1
    assert len(index) == 4 and held(index)[long] == "Long"


def test_rows_keep_their_numbers_over_several_commits(run, monkeypatch):
    monkeypatch.setattr(indexing, "NOTES_A_COMMIT", 2)
    titles = ["Rye", "Tea", "Rye", "Figs", "Oats"]
    assert held(run.index(titles, "index")) == dict(enumerate(titles))


def test_ids_come_back_as_they_were_given(run):
    code = uuid.UUID(int=7)
    given = [17.0, np.int64(18), code, "007", 2**70]
    index = run.index([{"id": id, "title": title} for id, title in zip(given, TITLES, strict=False)], "index")
    assert held(index) == dict(zip([17, 18, str(code), "007", 2**70], TITLES, strict=False))
    assert "1 removed" in succeed("index", "output=index", "remove=[007]").out
    assert index.remove([17.0, np.int64(18), code, 2**70]) == 4


def test_half_of_a_character_is_refused(run):
    index = run.index(["Tea"], "index")
    for note in ("Rye \ud83d", {"id": "\ud83d", "title": "Rye"}, {"title": "Rye", "tags": ["\ud83d"]}):
        with pytest.raises(DataError, match="half of a character"):
            index.add([note])
    with pytest.raises(DataError, match="half of a character"):
        index.search("Rye \ud83d")
    with pytest.raises(DataError, match="no note"):
        index.remove(["\udc00"])
    assert len(index) == 1


def test_open_index_follows_a_rebuild_and_refuses_another_models(run):
    run.index(TITLES, "index")
    served, idle = nlpexp.load_index("index"), nlpexp.load_index("index")
    assert_whole(served, TITLES)
    shutil.rmtree("index")
    Path("index").mkdir()
    with pytest.raises(RunError):
        served.search("Rye")
    run.index(TITLES[::-1], "index")
    assert_whole(served, TITLES)
    shutil.rmtree("index")
    nlpexp.Run(train(*encoder("seed=2")).folder).index(TITLES, "index")
    for index in (served, idle):
        with pytest.raises(RunError, match="another model"):
            index.search("Rye")


def test_failed_command_removes_nothing(run, monkeypatch):
    index, keys = run.index(ROWS[:3], "index"), ("index", "output=index", "remove=[n1]")
    assert "also at" in refusal(*keys, f"input={write('twice.jsonl', ROWS[5:6] * 2)}")
    assert "'n9'" in refusal("index", "output=index", "remove=[n9]", f"input={write('new.jsonl', ROWS[3:5])}")
    assert set(held(index)) == {"n1", "n2", "n3"}
    plain = Predictor.vectors_of

    def failing(self, records, findings):
        if records[0].id == "n5":
            raise DataError("too long")
        return plain(self, records, findings)

    monkeypatch.setattr(indexing, "NOTES_A_COMMIT", 1)
    with monkeypatch.context() as patch:
        patch.setattr(Predictor, "vectors_of", failing)
        assert "too long" in refusal(*keys, "input=new.jsonl")
    assert "1 removed, 1 added, 1 unchanged" in succeed(*keys, "input=new.jsonl").out
    assert set(held(index)) == {"n2", "n3", "n4", "n5"}


@pytest.mark.parametrize(("platform", "allowed", "limits"), [("darwin", "TRUE", [1, 1]), ("linux", None, [])])
def test_on_a_mac_faiss_may_stand_beside_torch_and_has_one_thread(monkeypatch, platform, allowed, limits):
    asked = []
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(sys, "platform", platform)
    monkeypatch.setattr(faiss, "omp_set_num_threads", asked.append)
    pool = runpy.run_path(vectors.__file__)["Vectors"]()
    pool.add(np.arange(2), np.eye(2, dtype=np.float32))
    assert pool.nearest(np.float32([0, 1]), 1)[0] == [1]
    assert (os.environ.get("KMP_DUPLICATE_LIB_OK"), asked) == (allowed, limits)
