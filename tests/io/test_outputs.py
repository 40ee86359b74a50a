"""A file named by `output=`."""

import csv
import json
import os
import shutil
import stat
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openpyxl
import pytest

from nlpexp.io.outputs import Output
from tests.support.cases import CASES
from tests.support.commands import read_rows, refusal, short, succeed, write
from tests.support.processes import forked
from tests.support.tiny import SAMPLES, tiny

PREDICT = ("predict", "run=run", "input=d.tsv")


def check(*more):
    return "check", *short("task=classification", "dataset=files", "dataset.train=d.tsv", *more)


@pytest.fixture
def inputs(runs):
    write("g/a.tsv", Path("d.tsv").read_text())
    write("g/b.tsv", Path("d.tsv").read_text())
    write("d.json", [{"text": f"text {n}", "label": n % 2} for n in range(8)])
    write("p.tsv", "0\t1\n")
    write("two.csv", "title\nRye loaf\nOat loaf\n")
    write("args.txt", "seed=1\n")
    write("words.json", '{"0": "bad", "1": "good"}')
    write("snips/seq.in", "a b\nc d\n")
    write("snips/label", "x\ny\n")
    book = openpyxl.Workbook()
    book.active.title = "Rows"
    book.active.append(["text"])
    book.active.append(["Fine."])
    book.save("book")
    shutil.copy("book", "book.xlsx")
    shutil.copy(SAMPLES / "speech/clips/dev-01.ogg", "clip.ogg")
    write("clips.jsonl", [{"audio": "clip.ogg", "text": "open"}] * 2)
    shutil.copytree(tiny(), "base")
    Path("soft.tsv").symlink_to("d.tsv")
    Path("hard.tsv").hardlink_to("d.tsv")
    Path("hard.json").hardlink_to("run/metrics.json")
    Path("soft.json").symlink_to("notes/metrics.json")


@pytest.mark.parametrize(
    ("command", "output", "message"),
    [
        (check, "d.tsv", "does not write .tsv"),
        (lambda: check("dataset.train=d.json"), "./d.json", "the input itself"),
        (lambda: (*check(), "@args.txt"), "args.txt", "the input itself"),
        (lambda: check("model.name=base"), "base/config.json", "the input itself"),
        (
            lambda: check("dataset.train=d.json", "task.head=label_words", "task.label_words=words.json"),
            "words.json",
            "the input itself",
        ),
        (
            lambda: ("check", *CASES["speech"].overrides("dataset=files", "dataset.train=clips.jsonl")),
            "clip.ogg",
            "the input itself",
        ),
        (lambda: ("predict", "run=run", "input=g/*.tsv"), "g/a.tsv", "the input itself"),
        (lambda: ("predict", "run=run", "input=book.xlsx#Rows"), "book.xlsx", "does not write .xlsx"),
        (lambda: ("predict", "run=run", "input=book"), "book", "the input itself"),
        (lambda: ("predict", "run=run", "input=snips/seq.in"), "snips/label", "the input itself"),
        (lambda: ("predict", "run=notes", "input=two.csv", "pairs=p.tsv"), "p.tsv", "the input itself"),
        (lambda: ("evaluate", "run=run", "input=d.json"), "g/../d.json", "the input itself"),
        (lambda: PREDICT, "soft.tsv", "the input itself"),
        (lambda: PREDICT, "hard.tsv", "the input itself"),
        (lambda: PREDICT, "hard.json", "the input itself"),
        (lambda: PREDICT, "run/model/nlpexp.json", "own files of"),
        (lambda: PREDICT, "run/predictions/test.jsonl", "own files of"),
        (lambda: PREDICT, "soft.json", "own files of"),
        (check, "notes/data_report.json", "own files of"),
    ],
    ids=range(19),
)
def test_output_is_nothing_that_is_read_and_none_of_a_runs_own(command, output, message, inputs):
    before = Path(output).read_bytes()
    assert message in refusal(*command(), f"output={output}")
    assert Path(output).read_bytes() == before


def test_output_may_lie_in_a_run_but_not_finish_it(runs):
    for _ in range(2):
        succeed(*PREDICT, "output=run/predictions/mine.jsonl")
    Path("notes/metrics.json").unlink()
    assert "own files of" in refusal("evaluate", "run=run", "input=d.tsv", "output=notes/metrics.json")


@pytest.mark.parametrize("output", [".", "..", "run", "new/", ""])
@pytest.mark.parametrize("command", [check, lambda: ("evaluate", "run=run", "input=d.tsv")], ids=["check", "evaluate"])
def test_folder_is_no_output(command, output, runs):
    assert "is a folder" in refusal(*command(), f"output={output}")


def test_through_a_link_and_keeping_its_mode(runs):
    Path(write("kept/a.jsonl", "before")).chmod(0o640)
    Path("soft.jsonl").symlink_to("kept/a.jsonl")
    Path("dangling.jsonl").symlink_to("kept/b.jsonl")
    Path("hard.jsonl").hardlink_to(write("c.jsonl", "before"))
    for name in ("soft", "dangling", "hard"):
        succeed(*PREDICT, f"output={name}.jsonl")
    assert read_rows("kept/a.jsonl") == read_rows("kept/b.jsonl") == read_rows("c.jsonl") != []
    assert Path("soft.jsonl").is_symlink()
    assert stat.S_IMODE(Path("kept/a.jsonl").stat().st_mode) == 0o640
    assert sorted(path.name for path in Path("kept").iterdir()) == ["a.jsonl", "b.jsonl"]


def test_into_a_pipe_and_standard_output(runs):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        text = pool.submit(Path("pipe").read_text)
        succeed(*PREDICT, "output=pipe")
        rows = text.result(30)
    assert Path("pipe").is_fifo()
    result = forked(*PREDICT, "output=/dev/stdout")
    assert result.out == rows
    assert f"Wrote {len(rows.splitlines())} predictions" in result.err


def test_two_commands_with_one_output_do_not_mix():
    both = threading.Barrier(2)

    def fill(letter):
        with Output("out", ()).open() as stream:
            for _ in range(3):
                stream.write(letter * 100_000)
                both.wait(10)

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, "ab"))
    assert Path("out").read_text() in ("a" * 300_000, "b" * 300_000)
    assert [path.name for path in Path().iterdir()] == ["out"]


def test_known_ending_gets_its_format_or_a_refusal(runs):
    for ending in ("jsonl", "JSON", "tsv", "out"):
        succeed(*PREDICT, f"output=o.{ending}")
    rows = read_rows("o.jsonl")
    assert json.loads(Path("o.JSON").read_text()) == read_rows("o.out") == rows
    table = csv.DictReader(Path("o.tsv").read_text().splitlines(), delimiter="\t")
    assert [row["label"] for row in table] == [row["label"] for row in rows]
    for name in ("o.xlsx", "o.parquet", "o.jsonl.gz"):
        assert "Use .jsonl" in refusal(*PREDICT, f"output={name}")
    assert "is JSON" in refusal(*PREDICT, "layout=lists", "output=lists.csv")
    succeed("evaluate", "run=run", "input=d.tsv", "output=scores.jsonl")
    assert read_rows("scores.jsonl") == [json.loads(Path("run/metrics.json").read_text())["dev"]]
    assert not list(Path().glob("lists*"))


def test_embeddings_replace_only_earlier_embeddings(runs):
    command = ("predict", "run=notes", "input=" + write("a.csv", "title\nRye loaf\nOat loaf\n"))
    succeed(*command, "output=o.jsonl")
    write("a.csv", "title\nRye loaf\n")
    succeed(*command, "output=o.csv")
    assert (len(np.load("o.npy")), json.loads(Path("o.ids.json").read_text())) == (1, [0])
    np.save("o.npy", np.full((1, 3), 7.0))
    write("p.ids.json", "[0]")
    for name in ("o", "p"):
        assert f"{name}.npy and {name}.ids.json" in refusal(*command, f"output={name}.jsonl")
    assert (np.load("o.npy").sum(), Path("p.ids.json").read_text()) == (21, "[0]")
    assert "own files of" in refusal(*command, "output=notes/predictions/dev.csv")


def test_rows_of_a_text_file_have_their_lines(runs):
    write("a.txt", "\nFirst one.\n\n \nSecond one.\n\n")
    result = succeed("predict", "run=run", "input=a.txt", "output=o.jsonl")
    assert [(row["id"], row["line"]) for row in read_rows("o.jsonl")] == [(0, 2), (1, 5)]
    assert "Blank lines are skipped, and get no row (4 in all; first at a.txt:1)" in result.err
    write("b.txt", "Third one.\n")
    succeed("predict", "run=run", "input=?.txt", "output=o.jsonl")
    assert [(row["file"], row["line"]) for row in read_rows("o.jsonl")] == [("a.txt", 2), ("a.txt", 5), ("b.txt", 1)]
