"""Labelled text in ARFF, after an @, in chats and from Argilla; and labels on their way back to Label Studio."""

import json

import pandas as pd
import pytest

from nlpexp.data.formats.tools import label_studio
from nlpexp.data.formats.tools.marked import Marked, Project
from nlpexp.data.sources import Files
from nlpexp.errors import DataError
from nlpexp.inference.corrections import control_to_remember
from nlpexp.tasks.classification import Classification
from tests.support.commands import write
from tests.support.reading import found, read, texts

ARFF = r"""% Reviews
@RELATION	'our reviews'
@ATTRIBUTE	'the words'	STRING
@attribute day date "yyyy-MM-dd"
@attribute mood{'so so', good}

@DATA
'It\'s 50% off,\nat last', 2024-01-02, good % sure
"Not 'bad'",?,'so so', {2.5}
% a sparse row leaves out the first label
{0 'Well, well', 1 2024-01-03}
'?'	?	?
"""


def test_arff():
    expected = [("It's 50% off,\nat last", "good"), ("Not 'bad'", "so so"), ("Well, well", "so so"), ("?", None)]
    assert texts(write("a.arff", ARFF)) == expected
    for row in ("'It's bad',?,good", "'Bad',good"):
        with pytest.raises(DataError, match=r"b\.arff:13: "):
            texts(write("b.arff", ARFF + row))


def test_the_label_follows_the_last_at():
    lines = "Write to a@b.fi , they said .@neutral\nProfit rose , again .@very good\n"
    assert texts(write("a.txt", lines)) == [
        ("Write to a@b.fi , they said .", "neutral"),
        ("Profit rose , again .", "very good"),
    ]


def test_a_name_at_the_end_of_a_post_is_asked_about_and_an_address_is_no_label():
    path = write("a.txt", "".join(f"Post number {n} is here @{'ab'[n % 2]}\n" for n in range(6)))
    with pytest.raises(DataError, match=r"dataset\.format=label_last"):
        texts(path)
    assert texts(path, format="label_last")[1] == ("Post number 1 is here", "b")
    path = write("b.csv", "".join(f"{'ab'[n % 2]},Please write {n} lines to me@example.org\n" for n in range(6)))
    assert texts(path)[1] == ("Please write 1 lines to me@example.org", "b")


def turn(role, content):
    return {"role": role, "content": content}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [turn("user", [{"type": "text", "text": "Too late"}]), turn("assistant", '{"topic": "post"}')]},
        {
            "messages": [
                turn("user", "Cracked"),
                turn("assistant", "damage"),
                turn("user", "Too late"),
                turn("assistant", "post"),
            ]
        },
        {"conversations": [{"from": "human", "value": "Too late"}, {"from": "gpt", "value": " post\n"}]},
        {
            "contents": [
                {"role": own, "parts": [{"text": text}]} for own, text in (("user", "Too late"), ("model", "post"))
            ]
        },
        {"prompt": [turn("system", "Sort it."), turn("user", "Too late")], "completion": [turn("assistant", "post")]},
        {"messages": [turn("user", "Too late"), turn("assistant", "That is about the post.")], "label": "post"},
    ],
)
def test_chats(row):
    assert texts(write("a.jsonl", [row])) == [("Too late", "post")]


def test_a_chat_without_a_reply_is_unlabelled_and_long_replies_are_no_labels():
    assert texts(write("a.jsonl", [{"messages": [turn("user", "Too late")]}])) == [("Too late", None)]
    rows = [{"messages": [turn("user", "Why?"), turn("assistant", f"Reason {n}. " * 9)]} for n in range(3)]
    with pytest.raises(DataError, match="and not labels"):
        texts(write("b.jsonl", rows))


VOTES = [[("a", "submitted"), ("b", "draft"), ("b", "discarded")], [("a", "submitted"), ("b", "submitted")], []]
VOTES.append([(own, "submitted") for own in "abb"])


def flattened(votes):
    answers = {"topic.responses": [own for own, _ in votes], "topic.responses.status": [own for _, own in votes]}
    return answers | {"topic.suggestion": "z", "status": "completed", "text": "Too late"}


def nested(votes):
    given = [{"value": own, "user_id": "u"} for own, status in votes if status == "submitted"]
    return {"fields": {"text": "Too late"}, "responses": {"topic": given}, "suggestions": {"topic": {"value": "z"}}}


def feedback(votes):
    given = [{"value": own, "status": status} for own, status in votes]
    return {"text": "Too late", "topic": given, "topic-suggestion": "z", "topic-suggestion-metadata": {"score": 1}}


@pytest.mark.parametrize("layout", [flattened, nested, feedback])
def test_argilla_takes_the_majority_of_what_was_submitted(layout):
    frame = pd.DataFrame(map(layout, VOTES))
    frame.to_parquet("a.parquet")
    pd.DataFrame(map(flattened, VOTES)).to_csv("a.csv", index=False)
    for path in (write("a.jsonl", list(map(layout, VOTES))), "a.parquet", "a.csv"):
        assert [label for _, label in texts(path)] == ["a", None, None, "b"]
    assert "tie on topic.responses" in read(Classification(), "a.jsonl")[1]


def test_argillas_suggestions_are_read_only_by_name():
    path = write("a.jsonl", [flattened([])])
    assert texts(path) == [("Too late", None)]
    assert texts(path, columns={"label": "topic.suggestion"}) == [("Too late", "z")]


def test_argillas_spans_and_its_first_version():
    span = {"start": 0, "end": 4, "label": "PER"}
    rows = [{"text": "Mira left", "names.responses": [own], "tone.responses": ["calm"]} for own in ([span], [])]
    assert found(write("a.jsonl", rows)) == [[("Mira", "PER")], []]
    old = {"inputs": {"text": "Too late"}, "prediction": [{"label": "z", "score": 1}], "prediction_agent": "m"}
    rows = [old | {"annotation": "a", "annotation_agent": "u", "status": own} for own in ("Validated", "Discarded")]
    assert texts(write("b.jsonl", rows)) == [("Too late", "a"), ("Too late", None)]


@pytest.mark.parametrize(
    ("control", "value"), [("taxonomy", [["A", "x"]]), ("rating", 4), ("number", 2.5), ("choices", ["A > x"])]
)
def test_labels_go_back_to_label_studio_as_their_control_has_them(control, value):
    result = {"from_name": "topic", "to_name": "body", "type": control, "value": {control: value}}
    path = write("a.json", json.dumps([{"data": {"text": "Too late"}, "annotations": [{"result": [result]}]}]))
    known = control_to_remember("label_studio", Files(train=path), Classification(), {"label": "topic"})
    [(text, label)] = texts(path)
    [task] = json.loads(label_studio.write([Marked(0, text, labels=[str(label)])], Project("topic", **known)))
    assert task["predictions"][0]["result"] == [result | {"id": "r0"}]
