"""`index` and `search`, from the command line, from Python and in `serve`."""

import json
import os
import re
import shutil
import sqlite3
import sys
from itertools import count
from pathlib import Path

import httpx
import numpy as np
import pytest

import nlpexp
from nlpexp.errors import DataError
from nlpexp.inference.index import vectors
from nlpexp.inference.index.vectors import Vectors
from nlpexp.inference.predictor import Predictor
from tests.support.browser import chromium, page_at
from tests.support.cases import CASES
from tests.support.commands import read_rows, refusal, succeed, train, write
from tests.support.notes import NOTES, ROWS, encoder
from tests.support.processes import BIN, Program, forked, wait_until
from tests.support.tiny import SCRATCH


@pytest.fixture(scope="module")
def run():
    mix = ("task.lexical_weight=0.5", "task.link_weight=0.4")
    return nlpexp.Run(train(*encoder(*mix, f"run_dir={SCRATCH}/indexed")).folder)


def ids(row):
    return [note["id"] for note in row["nearest"]]


def test_search_ranks_as_predict_does(run):
    succeed("index", f"run={run.folder}", f"input={NOTES}", "output=index")
    query = {"id": "q", "title": "Rye bread", "body": "a dense loaf"}
    succeed("search", "index=index", f"input={write('q.jsonl', [query])}", "output=found.jsonl")
    [found], expected = read_rows("found.jsonl"), run.predict([query, *ROWS])[0]
    assert (found["id"], ids(found)) == ("q", ids(expected))
    titles, bodies = ({row["id"]: row[key] for row in ROWS} for key in ("title", "body"))
    for note, other in zip(found["nearest"], expected["nearest"], strict=True):
        assert bodies[other["id"]].startswith(note.pop("text"))
        assert note == {
            "id": other["id"],
            "title": titles[other["id"]],
            "score": pytest.approx(other["score"], abs=2e-4),
        }
    printed = json.loads(succeed("search", "index=index", "query=Rye, or [wheat]?", "k=100").out)
    assert printed == nlpexp.load_index("index").search("Rye, or [wheat]?", k=100)[0] and len(ids(printed)) == 48


def test_only_new_and_changed_notes_are_embedded(run, monkeypatch):
    reader = run.index(ROWS[:30], "index")
    embedded, plain = [], Predictor.vectors_of
    monkeypatch.setattr(
        Predictor, "vectors_of", lambda self, some, *more: embedded.extend(some) or plain(self, some, *more)
    )
    rows = [ROWS[0] | {"title": "Changed"}, *ROWS[1:]]
    said = succeed("index", f"input={write('a.jsonl', rows[:-1])}", "output=index", "remove=[n2,n3]").out
    assert "2 removed, 19 added, 1 replaced, 27 unchanged" in said and len(embedded) == 20
    reader.remove(["n5"])  # it was opened before that change
    whole = run.index(rows[:4] + rows[5:-1], "whole")
    assert list(map(ids, reader.search(ROWS))) == list(map(ids, whole.search(ROWS)))
    assert len(list(Path("index").glob("*.faiss"))) == 1
    with pytest.raises(DataError, match="'n5'"):
        reader.remove(["n6", "n5"])
    assert reader.remove(row["id"] for row in rows[:4] + rows[5:-1]) == 46
    assert ids(reader.search("Rye")[0]) == []


def test_notes_without_ids_do_not_replace_each_other(run):
    index = run.index(["Rye", "Tea"], "index")
    assert vars(index.add(["Hills", "Tea"])) == {"added": 1, "replaced": 0, "unchanged": 1}
    assert [ids(row) for row in index.search(["Rye", "Tea", "Hills"], k=1)] == [[0], [1], [2]]


def test_index_knows_its_run_and_outlives_it():
    train(*CASES["notes"].overrides())
    train(*CASES["notes"].overrides("seed=2", "run_dir=other"))
    succeed("index", "run=run", f"input={NOTES}", "output=index")
    assert str(Path("run").resolve()) in refusal("index", "run=other", f"input={NOTES}", "output=index")
    Path("run").rename("moved")
    assert "48 unchanged" in succeed("index", "run=moved", f"input={NOTES}", "output=index").out
    shutil.rmtree("moved")
    assert ids(nlpexp.load_index("index").search(ROWS[:1], k=1)[0]) == ["n1"]


def test_refusals(run):
    keys = (f"run={run.folder}", f"input={NOTES}")
    Path("mine").mkdir()
    write("mine/notes.sqlite", "my own")
    assert "did not write" in refusal("index", *keys, "output=mine")
    assert "for the index alone" in refusal("index", *keys, f"output={run.folder}")
    assert "also at" in refusal("index", keys[0], f"input={write('a.jsonl', ROWS[:1] * 2)}", "output=index")
    assert "holds no index" in refusal("search", "index=index", "query=Rye")
    assert "either query" in refusal("search", "index=index", "query= ")
    train("trainer.max_steps=0")
    assert "task=notes" in refusal("index", "run=run", keys[1], "output=index")
    succeed("index", *keys, "output=index")
    assert "own files" in refusal("search", "index=index", "query=Rye", "output=index/model/nlpexp.json")
    Path("index/vectors-1.faiss").write_bytes(b"cut")
    assert "damaged" in refusal("search", "index=index", "query=Rye")
    assert Path("mine/notes.sqlite").read_text() == "my own"


class KillAt:
    """Before the so-manyth rename, removal or commit."""

    def __init__(self, moment):
        self.moment = moment

    def __call__(self):
        steps, connect = count(1), sqlite3.connect

        def step(is_one):
            if is_one and next(steps) == self.moment:
                os.kill(os.getpid(), 9)

        def traced(*arguments, **options):
            database = connect(*arguments, **options)
            database.set_trace_callback(lambda text: step(text == "COMMIT" and database.total_changes))
            return database

        sqlite3.connect = traced
        sys.addaudithook(
            lambda event, given: step(
                event in ("os.rename", "os.remove") and "index/" in str(given[0]) and Path(given[0]).is_file()
            )
        )


@pytest.mark.parametrize("old", [30, pytest.param(0, marks=pytest.mark.exhaustive)])
def test_kill_at_any_step_leaves_the_old_notes_or_the_new(run, old):
    keys, sizes = ("index", f"run={run.folder}", f"input={NOTES}", "output=index"), set()
    expected = list(map(ids, run.index(ROWS, "whole").search(ROWS[:3])))
    for moment in count(1):
        shutil.rmtree("index", ignore_errors=True)
        if old:
            run.index(ROWS[:old], "index")
        if forked(*keys, before=KillAt(moment)).status == 0:
            break
        if Path("index/notes.sqlite").exists():
            sizes.add(len(ids(nlpexp.load_index("index").search("Rye", k=99)[0])))
        assert list(map(ids, run.index(ROWS, "index").search(ROWS[:3]))) == expected
    assert old in sizes and sizes <= {old, 48}


def test_large_pool_is_approximate_and_stays_true_as_it_grows_and_shrinks(monkeypatch):
    monkeypatch.setattr(vectors, "EXACT_UP_TO", 1000)
    points = np.random.default_rng(0).standard_normal((9200, 12)).astype(np.float32)
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    held, size = Vectors(), 0
    for more in (1000, 500, 7500):
        held.add(np.arange(size, size + more), points[size : size + more])
        held.remove(np.arange(0, size := size + more, 7))
        held.write(Path("a"))
        held, kept = Vectors.read(Path("a")), np.flatnonzero(np.arange(size) % 7)
        assert (held.is_exact, len(held)) == (size == 1000, len(kept))
        exact = kept[np.argsort(-points[9000:] @ points[kept].T)[:, :10]]
        found = [
            np.isin(held.nearest(query, 10)[0], own).mean() for query, own in zip(points[9000:], exact, strict=True)
        ]
        assert np.mean(found) >= (1 if held.is_exact else 0.95)
    assert held._index.nprobe < held._index.nlist / 3


@pytest.mark.exhaustive
def test_served_index_answers_its_route_and_its_search_box(run):
    index = run.index([*ROWS, {"id": "x", "title": "<img src=x onerror=alert(1)>"}], "index")
    with Program(BIN / "nlpexp", "serve", f"runs=[index,{run.folder}]", "port=0") as program:
        wait_until(lambda: "http://" in program.text or program.process.poll() is not None)
        address = re.search(r"http://127\.0\.0\.1:\d+", program.text)[0]
        with httpx.Client(base_url=f"{address}/runs", timeout=60, trust_env=False) as client:
            [row] = client.post("/index/search?k=3", json={"inputs": ["Rye"]}).json()["results"]
            assert ids(row) == ids(index.search("Rye", k=3)[0])
            index.remove(ids(row)[:1])
            assert ids(row)[0] not in ids(client.post("/index/search", json={"inputs": ["Rye"]}).json()["results"][0])
            assert client.post("/index/search", json={"inputs": []}).json() == {"results": []}
            paths = ("/indexed/search", "/index/search?k=0")
            assert [client.post(path, json={"inputs": ["Rye"]}).status_code for path in paths] == [404, 422]
        index.add([{"id": "x", "title": "<img src=x onerror=alert(1)>"}])
        with chromium() as browser, page_at(browser, address) as page:
            page.get_by_label("Search the notes").fill("<img src=x onerror=alert(1)>")
            page.get_by_role("button", name="Search").click()
            assert "<img src=x" in page.locator("#result tbody tr").first.inner_text()
            assert (page.locator("#result tbody tr").count(), page.locator("img").count()) == (10, 0)
            page.get_by_label("Model").select_option("indexed")
            assert page.get_by_label("Search the notes").is_hidden()
