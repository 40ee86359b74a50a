"""Label Studio and Prodigy, whose exports hold opinions rather than answers; and predictions on their way back."""

import csv
import io
import json
from pathlib import Path

import pytest

from nlpexp.errors import DataError
from nlpexp.tasks.classification import Classification
from tests.support.commands import read_rows, refusal, succeed, train, write
from tests.support.reading import found, read, sentences, texts

TEXT = "Mira left Oslo"
PER, LOC = ({"start": a, "end": b, "text": TEXT[a:b], "labels": [c]} for a, b, c in ((0, 4, "PER"), (10, 14, "LOC")))


def says(*values, control="topic", **more):
    values = [value if isinstance(value, dict) else {"choices": value.split()} for value in values]
    return {"result": [{"from_name": control, "to_name": "text", "value": value} for value in values]} | more


def export(*tasks, key="text"):
    rows = [
        {"id": n, "annotations": own, "predictions": [says("z")], "data": {key: TEXT}} for n, own in enumerate(tasks)
    ]
    return write("export.json", json.dumps(rows))


def test_ground_truth_then_the_majority_and_a_tie_is_no_answer():
    path = export(
        [says("a"), says("a"), says("b")],
        [says("a"), says("b", ground_truth=True), says("a")],
        [says("a"), says("b")],
        [says("b"), says(), says("a", was_cancelled=True)],
        [says("b"), says("b")],
        [says()],
        [],
    )
    rows, said = read(Classification(), path)
    assert [row.label for row in rows] == ["a", "b", None, "b", "b", None, None]
    assert "all agree in 33%" in said
    assert "mark a ground truth (1 in all; first at export.json:1 (row 3))" in said
    assert texts(path, format="json", columns={"label": "label"}) == texts(path)


def test_spans_that_most_annotators_marked():
    other = PER | {"labels": ["ORG"]}
    path = export([says(PER), says(PER, LOC), says(other, LOC)], [says()], [says(PER), says(PER, LOC)])
    assert found(path) == [[("Mira", "PER"), ("Oslo", "LOC")], [], []]
    assert [bool(tags) for _, tags in sentences(path)] == [True, True, False]


def test_two_controls_are_the_users_choice():
    path = export([{"result": says("a")["result"] + says("calm", control="mood")["result"]}])
    with pytest.raises(DataError, match=r"topic, mood.*dataset\.columns\.label=topic"):
        texts(path)
    assert texts(path, columns={"label": "mood"}) == [(TEXT, "calm")]


@pytest.mark.parametrize("as_table", [False, True])
def test_flat_exports_have_a_row_for_each_annotation(as_table):
    answers = [(1, "a", [PER]), (1, "b", [PER]), (1, "a", None), (2, {"choices": ["a", "b"]}, None)]
    rows = [
        {
            "id": id,
            "text": TEXT,
            "topic": topic,
            "ner": ner,
            "annotator": n,
            "annotation_id": n + 1,
            "lead_time": 2.5 + n,
        }
        for n, (id, topic, ner) in enumerate(answers)
    ]
    text = io.StringIO()
    cells = [[json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()] for row in rows]
    csv.writer(text).writerows([rows[0], *cells])
    path = write(
        "export",
        text.getvalue() if as_table else json.dumps([{k: v for k, v in r.items() if v is not None} for r in rows]),
    )
    assert texts(path) == [(TEXT, "a"), (TEXT, ["a", "b"])]
    assert [tags for _, tags in sentences(path)] == [["B-PER", "O", "O"], ["O", "O", "O"]]


def asked(text, answer="accept", who="x", **more):
    return {"text": text, "_input_hash": len(text), "_session_id": who, "answer": answer} | more


def test_prodigy_choices_and_yes_or_no_questions():
    rows = [asked("t", accept=[own], who=who) for who, own in zip("xyz", "abb", strict=True)]
    rows += [asked("tt", accept=["a"]), asked("ttt", "ignore", accept=["a"]), asked("tttt", accept=[])]
    assert [label for _, label in texts(write("a.jsonl", rows))] == ["b", "a", None, None]
    rows = [
        asked("t", label="a"),
        asked("t", "reject", label="b"),
        asked("t", label="c"),
        asked("tt", "reject", label="a"),
    ]
    assert [label for _, label in texts(write("b.jsonl", rows))] == [["a", "c"], None]
    rows = [asked("t", label="spam"), asked("tt", "reject", label="spam"), asked("ttt", "ignore", label="spam")]
    assert [label for _, label in texts(write("c.jsonl", rows))] == [["spam"], [], None]


def test_a_column_called_answer_is_not_prodigy():
    rows = [{"text": "a fine paper", "answer": "accept"}, {"text": "a poor paper", "answer": "reject"}]
    assert texts(write("a.jsonl", rows), columns={"label": "answer"}) == [tuple(row.values()) for row in rows]


def predict(layout, output, *more):
    succeed("predict", "run=run", "input=new.txt", f"layout={layout}", f"output={output}", *more)
    return output


def test_tags_go_back_to_each_tool_and_evaluate_keeps_the_rule_for_overlaps():
    nested = {"start": 0, "end": 9, "text": "Mira left", "labels": ["PER"]}
    path = export([says(PER, nested, LOC, control="ner")], key="news_body")
    train(
        "dataset=files", f"dataset.train={path}", "dataset.overlaps=shortest", "task.head=linear", "trainer.max_steps=0"
    )
    succeed("evaluate", "run=run", f"input={path}")
    assert "overlap" in refusal("evaluate", "run=run", f"input={path}", "overlaps=error")
    write("new.txt", "🎉 Mira left Oslo for 北京 today\nNo one saw the ferry leave\n")
    rows = read_rows(predict("rows", "rows.jsonl"))
    expected = [[(own["text"].replace(" ", ""), own["type"]) for own in row["entities"]] for row in rows]
    assert expected[0]
    for layout, output in (("label_studio", "a.json"), ("doccano", "a.jsonl"), ("conll", "a.conll")):
        assert found(predict(layout, output)) == expected
    [task, _] = json.loads(Path("a.json").read_text(encoding="utf-8"))
    result = task["predictions"][0]["result"][0]
    assert (task["data"]["news_body"], result["from_name"], result["to_name"], result["type"]) == (
        rows[0]["text"],
        "ner",
        "text",
        "labels",
    )
    start, end, _ = read_rows("a.jsonl")[0]["label"][-1]
    assert (
        rows[0]["text"].encode("utf-16-le")[2 * start : 2 * end].decode("utf-16-le") == rows[0]["entities"][-1]["text"]
    )
    assert "layout=conll" in refusal("predict", "run=run", "input=new.txt", "output=a.conll")


def test_labels_go_back_too():
    train("task=classification")
    write("new.txt", "What a day\nNever again\n")
    labels = [row["label"] for row in read_rows(predict("rows", "rows.jsonl"))]
    assert [row["label"] for row in read_rows(predict("doccano", "a.jsonl"))] == [[label] for label in labels]
    tasks = json.loads(Path(predict("label_studio", "a.json", "from_name=mood")).read_text())
    assert [task["predictions"][0]["result"] for task in tasks] == [
        [{"id": "r0", "from_name": "mood", "to_name": "text", "type": "choices", "value": {"choices": [label]}}]
        for label in labels
    ]
