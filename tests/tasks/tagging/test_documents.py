"""Context from a document, and raw text of several sentences."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nlpexp
from nlpexp.data.findings import Findings
from nlpexp.tasks.tagging.documents import passages
from nlpexp.tasks.tagging.records import Sentence
from nlpexp.tasks.tagging.schemes import BIO, Scheme
from nlpexp.tasks.windows import widened
from tests.support.commands import read_rows, succeed, train, write
from tests.support.tagging import LEARN, own
from tests.support.tiny import tiny

# Only the sentence before tells what "the" is.
DOCUMENTS = [("good", "B-PER"), ("bad", "B-LOC")]
ROWS = [
    row
    for number, (word, tag) in enumerate(DOCUMENTS)
    for row in (
        {"doc_id": number, "tokens": [word, "."], "tags": ["O", "O"]},
        {"doc_id": number, "tokens": ["The"], "tags": [tag]},
    )
]
FILES = {
    "a.txt": "".join(f"-DOCSTART- O\n\n{word} O\n. O\n\nThe {tag}\n\n" for word, tag in DOCUMENTS),
    "a.jsonl": ROWS,
    "a.csv": "doc_id,sentence_id,word,tag\n"
    + "".join(
        f"{row['doc_id']},{n},{word},{tag}\n"
        for n, row in enumerate(ROWS)
        for word, tag in zip(row["tokens"], row["tags"], strict=True)
    ),
    "a.conllu": "".join(
        "# newdoc id = a\n" * (n % 2 == 0)
        + "".join(
            f"{i}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n"
            for i, (word, tag) in enumerate(zip(row["tokens"], row["tags"], strict=True), 1)
        )
        + "\n"
        for n, row in enumerate(ROWS)
    ),
}


def data(name):
    return (
        "dataset=files",
        f"dataset.train={write(name, FILES[name])}",
        f"dataset.dev={name}",
        f"model.name={tiny('bert')}",
    )


@pytest.mark.parametrize("name", FILES)
def test_neighbours_come_from_the_same_document(name):
    succeed("prepare", *data(name), "task.context=5", "output=read.jsonl")
    around = [(row.get("words_before"), row.get("words_after")) for row in read_rows("read.jsonl")[:4]]
    assert around == [(None, ["The"]), (["good", "."], None), (None, ["The"]), (["bad", "."], None)]


def test_context_is_read_and_not_scored_wherever_the_run_predicts():
    run = train(*data("a.txt"), *LEARN, "task.context=5", "task.head=linear", "export=hf")
    assert [row["tags"] for row in run.predictions("dev")] == [row["tags"] for row in ROWS]
    assert run.json("export/hf/export_check.json")["export"]["score"] == 1
    model = nlpexp.load("run")
    assert model.evaluate(ROWS)["f1"] == 1
    apart = model.predict([row["tokens"] for row in ROWS])
    assert apart[1]["entities"] == apart[3]["entities"]  # inputs of no document do not meet
    for (word, tag), row in zip(DOCUMENTS, model.predict(["good. The", "bad. The"]), strict=True):
        assert [(own["type"], own["start"]) for own in row["entities"]] == [(tag[2:], len(word) + 2)]
    assert train(*data("a.txt"), *LEARN, "task.head=linear", "run_dir=without").metrics["dev"]["f1"] < 0.7


def test_passage_holds_neighbours_of_one_document_up_to_its_length():
    def examples(words):
        settings = ("task.context=5", f"task.passage_words={words}", f"run_dir=of{words}")
        return train(*data("a.txt"), "trainer.max_steps=0", *settings).report["splits"]["train"]["encoded_examples"]

    assert [examples(words) for words in (2, 3, 100)] == [4, 2, 2]


def test_run_trained_on_passages_tags_each_sentence():
    run = train(*data("a.txt"), *LEARN, "task.context=5", "task.passage_words=9", "task.head=linear")
    assert [row["tags"] for row in run.predictions("dev")] == [row["tags"] for row in ROWS]


def neighbours(tags):
    words = [[f"w{row}.{at}" for at in range(len(own))] for row, own in enumerate(tags)]
    return [
        Sentence(
            id=row,
            place="",
            labelled=True,
            tokens=own,
            tags=tags[row],
            words_before=[word for other in words[:row] for word in other],
            words_after=[word for other in words[row + 1 :] for word in other],
        )
        for row, own in enumerate(words)
    ]


def test_spans_that_touch_across_sentences_stay_apart():
    [joined] = passages(neighbours([["O", "I-PER"], ["I-PER", "I-PER"]]), 9, Scheme("IOB1"))
    assert joined.tags == ["O", "I-PER", "B-PER", "I-PER"]


def test_passage_ends_where_a_sentence_was_taken_out():
    first, second, _, fourth = neighbours([["O"]] * 4)
    assert [own.tokens for own in passages([first, second, fourth], 9, BIO)] == [["w0.0", "w1.0"], ["w3.0"]]


def test_context_without_documents_is_called_idle():
    assert (
        "task.context has no effect" in train(*own("Mira/B-PER left/O", "It/O rained/O"), "task.context=8").result.err
    )


@given(st.lists(st.integers(0, 5), min_size=1, max_size=30), st.integers(0, 29), st.integers(0, 12), st.integers(5, 20))
def test_widened_window_keeps_its_limits_and_uses_its_room(sizes, at, context, room):
    at %= len(sizes)
    seen = widened(range(at, at + 1), sizes, context, room)
    left, right, free = (
        sum(sizes[seen.start : at]),
        sum(sizes[at + 1 : seen.stop]),
        room - sum(sizes[seen.start : seen.stop]),
    )
    assert at in seen and max(left, right) <= context and free >= 0
    assert seen.start == 0 or sizes[seen.start - 1] > min(free, context - left)
    assert seen.stop == len(sizes) or sizes[seen.stop] > min(free, context - right)


@pytest.mark.parametrize(
    "sentences", [["Mr. Okafor left Oslo on Jan. 3.", "Did she 😀 go?", "Yes"], ["他去了北京。", "她在上海！"]]
)
def test_raw_document_is_tagged_as_its_sentences_are(sentences):
    train("trainer.max_steps=0", "task.head=linear")
    model, text = nlpexp.load("run"), "  ".join(sentences)
    whole, *parts = model.predict([text, *sentences])
    assert whole["tokens"] == [token for row in parts for token in row["tokens"]]
    assert whole["entities"] and all(text[own["start"] : own["end"]] == own["text"] for own in whole["entities"])

    def ids(model, *texts):
        records = list(model.read(model.tables_of(texts), Findings()))
        return [example["ids"].tolist() for example in model.task.encode(records, Findings())]

    assert ids(model, text) == ids(model, *sentences)
    assert len(ids(nlpexp.load("run", task={"sentences": "whole"}), text)) == 1


def test_run_trained_on_rows_of_several_sentences_reads_them_whole():
    rows = [{"text": "Mira left. She was in Oslo.", "spans": [[0, 4, "PER"]]}] * 3
    run = train("dataset=files", f"dataset.train={write('a.jsonl', rows)}")
    assert run.report["splits"]["train"]["encoded_examples"] == 3
