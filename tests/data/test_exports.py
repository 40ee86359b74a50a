"""`exports/` has files in the layouts of annotation tools, with invented, model-labelled text, and what each means."""

import json
import shlex
from pathlib import Path

import pytest

from nlpexp.tasks.tagging.schemes import BIO
from tests.support.commands import check, found, read_rows, refusal, short, succeed, write
from tests.support.tiny import tiny, tiny_ctc

EXPORTS = Path(__file__).parent / "exports"
CASES = {case["file"]: case for case in json.loads((EXPORTS / "cases.json").read_text(encoding="utf-8"))}
ASKED = {"no_header.csv": "dataset.header=false", "doccano_joined.csv": "task.label_separator=#"}
ASKED["votes_and_topic.csv"] = "dataset.columns.label=topic"


def overrides(task, file):
    model = [f"model.name={tiny_ctc()}"] if task == "speech" else []
    return short(f"task={task}", "dataset=files", f"dataset.train={file}", *model)


def prepared(task, file, *more, output="read.jsonl"):
    said = succeed("prepare", *overrides(task, file), *more, f"output={output}")
    return read_rows(output), said.out + said.err


def spans(row):
    return [["".join(row["tokens"][start:end]), kind] for kind, start, end in BIO.spans(row["tags"])]


@pytest.mark.parametrize("name", CASES)
def test_each_export_is_read_as_it_is_meant_and_what_was_read_is_read_again(name):
    case, file = CASES[name], EXPORTS / "files" / name
    if name in ASKED:
        assert ASKED[name] in shlex.split(refusal("prepare", *overrides(case["task"], file)))
    rows, said = prepared(case["task"], file, *case.get("args", []), *[ASKED.get(name, "seed=1")])
    if "spans" in case:
        assert list(map(spans, rows)) == [[[a.replace(" ", ""), b] for a, b in row] for row in case["spans"]]
    elif "labels" in case:
        assert [row["label"] for row in rows] == case["labels"]
    elif "seconds" in case:
        assert [row["duration"] for row in rows] == case["seconds"]
        assert [row["offset"] for row in rows] == case.get("offsets", list(range(len(rows))))
    else:
        assert case["mentions"] in said
    assert prepared(case["task"], "read.jsonl", output="again.jsonl")[0] == rows


def test_prepare_writes_all_rows_in_file_order_before_any_is_drawn():
    train = write("a.jsonl", [{"text": f"t{n}", "label": n % 2 if n else None, "who": n % 7} for n in range(300)])
    more = ["dataset.limit=10", "dataset.test=" + write("t.txt", "text\nopen\n"), "dataset.group_by=who"]
    rows, _ = prepared("classification", train, *more)
    assert rows[:-1] == [
        {"split": "train", "id": n, "text": f"t{n}", "label": str(n % 2), "who": str(n % 7)} for n in range(1, 300)
    ]
    assert (rows[-1]["split"], rows[-1]["text"]) == ("test", "open")
    again = check("task=classification", "dataset=files", "dataset.train=read.jsonl")
    assert "dataset.split_by=split dataset.test_values=[test]" in found(again, "train", "splits")[0]["message"]
    assert "the input itself" in refusal("prepare", *overrides("classification", train), f"output={train}")


@pytest.mark.parametrize(("task", "model", "key"), [("notes", "llama", "title"), ("knowledge", "bert", "text")])
def test_prepare_writes_the_other_tasks_records(task, model, key):
    succeed("prepare", *short(f"task={task}", f"model.name={tiny(model)}"), "output=read.jsonl")
    assert len({row[key] for row in read_rows("read.jsonl")}) > 10


def test_check_shows_records_and_counts_spans():
    file = write("a.jsonl", [{"text": "Mira met Ann Lee", "label": [[0, 4, "PER"], [9, 16, "PER"]]}])
    assert "[Mira](PER) met [Ann Lee](PER)" in succeed("check", *overrides("tagging", file)).out
    report = check("dataset=files", f"dataset.train={file}")
    assert (report["splits"]["train"]["label_counts"], report["formats"]) == ({"PER": 2}, ["json"])


def test_span_keys_without_spans_are_reported():
    assert check("dataset.overlaps=longest")["idle_settings"] == [
        "dataset.overlaps has no effect: the data has no character spans"
    ]


@pytest.mark.parametrize("task", ["tagging", "classification"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", '<?xml version="1.0"?>\n<sentences><s>Mira left</s></sentences>\n'),
        ("a.tsv", "#FORMAT=WebAnno TSV 2\n#Text=Mira\n1-1\t0-4\tMira\tPER\n"),
        ("a.rtf", "{\\rtf1 Mira left}\n"),
        ("a.txt", "Mira left for Oslo on Monday.\nNobody knew.\nThe ferry was late again, as ever.\n"),
        ("a.txt", "Mira left for Oslo on Monday"),
    ],
)
def test_other_formats_are_called_unknown_and_the_known_ones_listed(task, name, content):
    message = " ".join(refusal("check", *overrides(task, write(name, content))).split())
    assert "not known" in message
    assert "label_studio" in message
    assert "dataset.columns" not in message
