"""Files as people, Windows and spreadsheets save them give the clean records, or a message that says why not."""

import csv
import gzip
import io
import json
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.parquet
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data import audio, text
from nlpexp.errors import DataError
from nlpexp.tasks.classification import Classification
from nlpexp.tasks.knowledge import KnowledgePretraining
from nlpexp.tasks.notes import Notes
from nlpexp.tasks.speech import Speech
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import write
from tests.support.reading import SENTENCES, TWO, records, sentences, texts

ROWS = [("It broke, so I sent it back.", "bad"), ('She said "yes" at once.', "good"), ("Slow but it works.", "good")]
BODY = '"It broke, so I sent it back.",bad\n"She said ""yes"" at once.",good\nSlow but it works.,good\n'


def table(rows=ROWS, header=("text", "label"), **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([header, *rows] if header else rows)
    return out.getvalue()


def workbook(name, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(name)
    return name


TABLES = {
    "semicolons": table(delimiter=";"),
    "pipes": table(delimiter="|"),
    "tabs": table(delimiter="\t"),
    "all quoted": table(quoting=csv.QUOTE_ALL),
    "single quotes": table(quoting=csv.QUOTE_ALL, quotechar="'"),
    "backslashes": table(quoting=csv.QUOTE_ALL, escapechar="\\", doublequote=False),
    "old line ends": table(lineterminator="\r"),
    "excel's hint": "sep=;\n" + table(delimiter=";"),
    "title": "Reviews, March\nExported on Monday,\n\n TEXT , Label \n" + BODY,
    "padded title": "Reviews,,\n,,\n" + table([(*row, "") for row in ROWS], ("text", "label", "")) + ",,\n",
    "comments": "# made by hand\ntext,label\n" + BODY,
    "spaces": "label, text\n" + "".join(f' {label} , "{own.replace(chr(34), 2 * chr(34))}"\n' for own, label in ROWS),
    "joined files": table(ROWS[:1]) + "\ufeff" + table(ROWS[1:]),
    "pandas' index": table([(n, *row) for n, row in enumerate(ROWS)], ("", "text", "label")),
    "other names": table(header=("what they wrote", "verdict")),
    "no header": BODY,
    "no header, label first": table([row[::-1] for row in ROWS], None, delimiter="\t"),
    "no header, ids": table([(f"r{n}", *row) for n, row in enumerate(ROWS)], None),
    "json lines": "".join(json.dumps({"Text": own, "Label": label}) + "\n\n" for own, label in ROWS),
    "wrapped json": json.dumps({"data": [{"text": own, "label": label} for own, label in ROWS]}),
    "indented objects": "".join(json.dumps({"text": own, "label": label}, indent=2) for own, label in ROWS),
    "label studio": json.dumps(
        [{"data": {"text": own}, "annotations": [{"result": [{"value": {"choices": [label]}}]}]} for own, label in ROWS]
    ),
}


@pytest.mark.parametrize("name", ["a.csv", "export"])
@pytest.mark.parametrize("form", TABLES)
def test_tables_give_the_clean_records(form, name):
    assert texts(write(name, TABLES[form])) == ROWS


def test_binary_formats_are_told_by_content():
    Path("packed").write_bytes(gzip.compress(table().encode("utf-16")))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"text": a, "label": b} for a, b in ROWS]), "columnar")
    Path(workbook("a.xlsx", Data=[["Reviews"], [], [None, "Text", "Label"], *([None, *row] for row in ROWS)])).rename(
        "book"
    )
    assert texts("packed") == texts("columnar") == texts("book") == ROWS
    Path("old.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1")
    with pytest.raises(DataError, match=r"Save it as \.xlsx"):
        texts("old.xls")


def test_sheets_numbers_and_error_cells():
    header = ["text", "label"]
    path = workbook(
        "a.xlsx", Train=[header, ["one", 1.0], ["two", 2.5]], Test=[header, ["#NAME?", 1]], Notes=[["hello"]]
    )
    assert texts(f"{path}#Train") == [("one", "1"), ("two", "2.5")]
    for name, message in (
        (path, r"a\.xlsx#Train"),
        (f"{path}#Test", "Test:2: the cell A2"),
        (f"{path}#Tain", "'Train'"),
    ):
        with pytest.raises(DataError, match=message):
            texts(name)


def test_file_sorted_by_label_and_pairs_without_a_header():
    rows = [("ab"[n >= 1500], f"the first text, number {n}", f"and the second one {n}") for n in range(2000)]
    found = records(Classification(), write("a.tsv", table(rows, None, delimiter="\t")))
    assert [(record.label, record.text, record.pair) for record in found] == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            table([(*row, "x") for row in ROWS], ("text", "class", "category")),
            r"class, category.*dataset\.columns\.label=class",
        ),
        (table([(*row, "x") for row in ROWS], None), r"columns 1, 2.*dataset\.columns\.label=1"),
        (table([(*row, "x") for row in ROWS], ("text", "label", "label")), r"dataset\.columns\.label=1"),
        (table([(row[0], *row) for row in ROWS], ("head", "rest", "label")), r"dataset\.columns\.text=head"),
        ("text,label\n" + BODY + "One, two,good\n", r"a\.csv:5: 3 cells"),
        ('text,label\nfine,good\n"Never closed,good\nmore,bad\n', r"a\.csv:3: broken quoting"),
        ('{"text": "a", "label": ' + "[" * 150 + "]" * 150 + "}", "limit of 100 levels"),
        ('{"text": "a", "label": ' + "[" * 100_000, "limit of 100 levels"),
        ('[{"text": "a", "label": 1},\n{"text": "b", "label": 1}', r"a\.csv:2: the array is cut short"),
        ('{"text": "half \\ud83d", "label": 1}', "half of a character"),
    ],
    ids=range(10),
)
def test_what_is_unclear_or_broken_is_named(content, message):
    with pytest.raises(DataError, match=message):
        texts(write("a.csv", content))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16-be", "utf-32"])
def test_other_encodings_are_never_misread(encoding):
    path = write("a.csv", "text,label\nA café’s terrace,good\n", encoding)
    with pytest.raises(DataError, match=r"dataset\.encoding"):
        texts(path)
    if encoding != "utf-32":
        assert texts(path, encoding=encoding) == [("A café’s terrace", "good")]


def test_limits(monkeypatch):
    Path("a.gz").write_bytes(gzip.compress(b"text,label\nfine,good\n" + b"a" * (text.MAX_LINE + 1), 1))
    with pytest.raises(DataError, match=r"a\.gz:3 is longer than the limit"):
        texts("a.gz")
    monkeypatch.setattr(audio, "MAX_HOURS", 1)
    soundfile.write("long.wav", np.zeros(3601), 1)
    with pytest.raises(DataError, match="limit of 1 hours"):
        records(Speech(), write("a.csv", "long.wav,some words\n"))


def test_manifest_from_windows_without_a_header():
    Path("clips").mkdir()
    soundfile.write("clips/a.wav", np.zeros(800), 8000)
    [record] = records(Speech(), write("a.csv", "open the door;1.5;clips\\a.wav\r\n"))
    assert (record.text, record.sound.seconds) == ("open the door", 0.1)


@pytest.mark.parametrize(
    "content",
    [
        "B-PER\tMira\nO\tleft\n\nB-LOC\tOslo\n",
        "1 Mira B-PER\n2 left O\n\n1 Oslo B-LOC\n",
        "word tag\nMira  B-PER\nleft  O\n\nOslo  B-LOC\n",
        "Word\tTag\nMira\tB-PER\nleft\tO\n\nOslo\tB-LOC\n",
        "Sentence #,Word,POS,Tag\nSentence: 1,Mira,NNP,B-PER\n,left,VBD,O\nSentence: 2,Oslo,NNP,B-LOC\n",
        "sentence_id;words;labels\n0;Mira;B-PER\n0;left;O\n1;Oslo;B-LOC\n",
        "Mira left\tB-PER O\nOslo\tB-LOC\n" * 1,
        table([(str(words), str(tags)) for words, tags in TWO], ("tokens", "ner_tags")),
        table([(str(np.array(words)), str(np.array(tags))) for words, tags in TWO], ("tokens", "ner_tags")),
        '{"text": "Mira left", "label": [[0, 4, "PER"]]}\n{"text": "Oslo", "label": [[0, 4, "LOC"]]}',
        '{"text": "Mira left", "entities": [{"start_offset": 0, "end_offset": 5, "label": "PER"}]}\n'
        '{"text": "Oslo", "entities": [{"start_offset": 0, "end_offset": 4, "label": "LOC"}]}',
    ],
    ids=range(11),
)
def test_tagged_files_give_the_clean_sentences(content):
    assert sentences(write("a.txt", content)) == TWO


def studio(own, *spans):
    results = [{"value": {"start": start, "end": end, "text": spelt, "labels": ["X"]}} for start, end, spelt in spans]
    return {"id": 7, "data": {"text": own}, "annotations": [{"result": results}]}


def test_label_studio_spans():
    rows = [studio("😀 New York-based", (3, 11, "New York")), studio("Nothing here"), studio("a") | {"annotations": []}]
    assert sentences(write("a.json", json.dumps(rows))) == [
        (["😀", "New", "York", "-", "based"], ["O", "B-X", "I-X", "O", "O"]),
        (["Nothing", "here"], ["O", "O"]),
        (["a"], []),
    ]
    for spans, message in (([(0, 3, "New"), (0, 8, "New York")], "overlap"), ([(1, 4, "Old")], "not at its offsets")):
        with pytest.raises(DataError, match=message):
            sentences(write("a.json", json.dumps([studio("New York", *spans)])))


def test_labelled_texts_under_the_default_task_name_the_right_one():
    with pytest.raises(DataError, match="task=classification"):
        sentences(write("a.csv", table()))


def unzipped(content):
    return [tuple(map(list, zip(*sentence, strict=True))) for sentence in content]


@given(SENTENCES)
def test_sentence_formats_round_trip(content):
    expected = unzipped(content)
    lines = [
        "".join(f"{n}\t{word}\t_\t{tag}" + "\t_" * 6 + "\n" for n, (word, tag) in enumerate(s, 1)) for s in content
    ]
    assert sentences(write("a.conllu", "\n".join(lines))) == expected
    inline = "\n".join("raw####" + " ".join(f"{word}={tag}" for word, tag in sentence) for sentence in content)
    assert sentences(write("a.txt", inline)) == expected
    write("p.tags", "\n".join(" ".join(tags) for _, tags in expected))
    assert sentences(write("p.words", "\n".join(" ".join(words) for words, _ in expected))) == expected
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"tokens": w, "tags": t} for w, t in expected]), "a.parquet")
    assert sentences("a.parquet") == expected


@given(
    st.lists(
        st.tuples(st.from_regex(r"[a-z]{1,3}( [a-z]{1,3})?|[青松]{1,3}", fullmatch=True), st.booleans()), min_size=1
    )
)
def test_spans_round_trip(parts):
    ends = np.cumsum([len(own) + 1 for own, _ in parts]).tolist()
    spans = [[end - len(own) - 1, end - 1, "X"] for (own, marked), end in zip(parts, ends, strict=True) if marked]
    [record] = records(Tagging(), write("a.jsonl", [{"text": " ".join(own for own, _ in parts), "label": spans}]))
    starts = record.spelled_out(False)[1]
    assert [start for start, tag in zip(starts, record.tags, strict=True) if tag == "B-X"] == [
        span[0] for span in spans
    ]
    marked = "".join(word for word, tag in zip(record.tokens, record.tags, strict=True) if tag != "O")
    assert marked == "".join(own for own, chosen in parts if chosen).replace(" ", "")


@given(
    st.lists(st.tuples(st.text('a ,;"\n青').map("x{}x".format), st.sampled_from(["x", "007"])), min_size=1, max_size=5)
)
def test_workbooks_and_tabs_round_trip(rows):
    assert texts(workbook("a.xlsx", Data=[("text", "label"), *rows])) == rows
    assert texts(write("a.tsv", table(rows, delimiter="\t"))) == rows


PHRASES = st.text('ab ,"青', max_size=8).map("x{}x".format)


@given(st.lists(PHRASES, min_size=1, max_size=5))
def test_notes_transcripts_and_raw_text_round_trip(phrases):
    rows = [(f"n{n}", own, f"{own}\n{own}", "img", "a@b@") for n, own in enumerate(phrases)]
    notes = [record.content for record in records(Notes(), write("a.csv", table(rows, None)))]
    assert [(note.key, note.title, note.body) for note in notes] == [row[:3] for row in rows]
    soundfile.write("clip.wav", np.zeros(80), 8000)
    listed = write("metadata.csv", "".join(f"clip|raw|{own}\n" for own in phrases))
    assert [record.text for record in records(Speech(), listed)] == phrases
    assert [record.text for record in records(KnowledgePretraining(), write("a.txt", "\n".join(phrases)))] == phrases
