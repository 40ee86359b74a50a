"""Classification's labels, however a file spells them."""

import re
import shlex

import pytest

from nlpexp.errors import DataError
from nlpexp.tasks.classification import Classification
from tests.support.commands import check, refusal, short, succeed, train, write
from tests.support.reading import read, records, texts


def labels(given, **settings):
    task = Classification(**{"label_separator": "auto", "empty_lists": "auto"} | settings)
    return [row.label for row in records(task, write("a.jsonl", [{"text": "t", "label": own} for own in given]))]


@pytest.mark.parametrize(
    ("given", "settings", "expected"),
    [
        ([[1, 0, 0], [0, 0, 1]], {}, ["0", "2"]),
        ([[1.0, 0.0], [0.0, 0.0], [0.0, 1.0]], {}, [["0"], [], ["1"]]),
        ([[True, True], [False, True]], {"classes": ["a", "b"]}, [["a", "b"], ["b"]]),
        (["[1 0 1]", "[0 1 0]"], {}, [["0", "2"], ["1"]]),
        (["1,0,1", "0,1,0"], {"label_separator": ","}, [["0", "2"], ["1"]]),
        ([[0], [0, 1], [1]], {}, [[0], [0, 1], [1]]),
        ([["a"], [], ["b"]], {}, ["a", None, "b"]),
        ([["a"], [], ["b"]], {"problem": "multi_label"}, [["a"], [], ["b"]]),
        ([["a"], [], ["b"]], {"empty_lists": "negative"}, [["a"], [], ["b"]]),
        ([["a", "b"], []], {}, [["a", "b"], []]),
        ([["a", "b"], []], {"empty_lists": "unlabelled"}, [["a", "b"], None]),
        ([{"a": 1, "b": 0}, {"a": 0, "b": 0}, {"a": False, "b": True}, {}], {}, [["a"], [], ["b"], None]),
        (["C#", "F#", "C"], {}, ["C#", "F#", "C"]),
        (["FOOD#PRICE", "FOOD#TASTE"], {}, ["FOOD#PRICE", "FOOD#TASTE"]),
        (["a#b", "a"], {"problem": "single_label"}, ["a#b", "a"]),
        (["a|b", "c"], {"problem": "multi_label"}, [["a", "b"], ["c"]]),
    ],
)
def test_forms(given, settings, expected):
    assert labels(given, **settings) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (["a#b", "b#c"], "task.label_separator=#"),
        (["a; b", "a"], "task.label_separator=';'"),
        ([[1, 0, 0], [0, 1, 0], [1, 0]], "a.jsonl:3: 2 places"),
        ([[1, 0, 0], [0, 1, 0], [0, None, 1]], "a.jsonl:3: [0, None, 1]"),
        ([{"a": None, "b": 0}], "a is None"),
        ([[0.2, 0.8]], "scores, not labels"),
        ([{"a": 0.7, "b": 0.3}], "a is 0.7"),
    ],
)
def test_what_is_unclear_stops(given, message):
    with pytest.raises(DataError, match=re.escape(message)):
        labels(given)


def on(file, *more):
    return "task=classification", "dataset=files", f"dataset.train={file}", *more


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('text,label\none,a\ntwo,"a,b"\n', ["a", "b"]),
        ("text,is spam,坏\nbuy it now please,1,0\nwhat a bad day,0,1\nbuy a bad one,1,1\n", ["is spam", "坏"]),
        ("good what a day\nbad never again\ngood so nice\nbad too slow\n", ["bad", "good"]),
    ],
)
def test_the_first_hint_can_be_typed_and_reads_the_file_right(content, expected):
    message = " ".join(refusal("check", *short(*on(write("a.txt", content)))).split())
    [hint] = shlex.split(re.search(r"[Aa]dd ('.*?'|\S+?)\.?( |$)", message)[1])
    assert check(*on("a.txt", hint))["labels"] == expected


def test_a_saved_run_reads_labels_as_its_training_did():
    rows = "text,a,b\none,1,0\ntwo,0,1\nthree,1,1\n"
    train(*on(write("a.csv", rows), "dataset.columns.label=[a,b]"))
    assert "f1" in succeed("evaluate", "run=run", "input=a.csv").out
    succeed("predict", "run=run", "input=" + write("b.csv", "text\nfour\n"), "output=out.jsonl")
    hot = write("hot.jsonl", [{"text": f"t{n}", "label": [int(n == k) for k in range(3)]} for n in range(3)])
    run = train(*on(hot, f"dataset.test={hot}", "run_dir=hot"))
    succeed("evaluate", "run=hot", f"input={hot}", "output=hot/../scores.json")
    assert run.json("../scores.json") == run.metrics["test"]
    assert run.predictions()[0]["label"] in ("0", "1", "2")


def test_one_of_several_flag_columns_is_not_taken_in_silence():
    _, said = read(Classification(), write("a.csv", "text,target,rude,spam\nso what,1,0,1\nhello there,0,1,0\n"))
    assert "dataset.columns.label=[target,rude,spam]" in said


def test_labels_that_look_like_numbers():
    file = write("a.csv", "text,label\none,1e3\ntwo,1000\n")
    run = train(*on(file, f"dataset.test={file}", "task.positive_label=1e3", "task.classes=[1e3,1000]"))
    assert run.report["labels"] == ["1e3", "1000"]
    assert run.metrics["test"]["f1"] == run.metrics["test"]["f1/1e3"]
    assert check(*on(write("b.csv", "text,label\none,True\ntwo,False\n"), "task.positive_label=True"))["labels"] == [
        "False",
        "True",
    ]


def test_fasttext_with_labels_last_and_doccanos_comments():
    content = "so good __label__a\n__label__b too slow __comment__check this\nnot yet\n"
    assert texts(write("a.txt", content)) == [("so good", "a"), ("too slow", "b"), ("not yet", None)]


def test_folders():
    for name in ("pos/1.txt", "neg/deep/2", "unsup/3.txt", "pos/.DS_Store", "urls.txt"):
        write(f"set/train/{name}", f"in {name}\r\nand on")
    assert [label for _, label in texts("set/train")] == ["neg", "pos", None]
    with pytest.raises(DataError, match="holds splits"):
        texts("set")


def test_a_first_row_is_never_lost_in_silence():
    rest = "my card was charged,billing\nthe app closes at once,bug\n"
    with pytest.raises(DataError, match=r"dataset\.header=false"):
        texts(write("a.csv", "cancel my plan,cancel\n" + rest))
    assert (len(texts("a.csv", header=False)), len(texts("a.csv", header=True))) == (3, 2)
    assert "dataset.header=false" in read(Classification(), write("b.csv", "phrase,kind\n" + rest))[1]


def test_cola_as_published():
    rows = write("train.tsv", 'gj04\t1\t\tOur friends won\'t buy "this".\ngj04\t0\t*\tThey drank the pub.\n')
    test = write("test.tsv", "index\tsentence\n0\tBill whistled past the house.\n")
    run = train(
        "task=classification",
        "dataset=cola",
        f"dataset.train={rows}",
        "dataset.dev=null",
        f"dataset.test={test}",
        "dataset.dev_share=0",
    )
    assert (run.report["labels"], list(run.metrics), len(run.predictions())) == (["0", "1"], [], 1)
