import bz2
import csv
import gzip
import io
import json
import lzma
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.errors import DataError
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import write
from tests.support.reading import SENTENCES, TWO, records, sentences, texts


@pytest.mark.parametrize(
    "content",
    [
        "Mira B-PER\nleft O\n\nOslo B-LOC\n",
        "Mira\tB-PER\r\nleft\tO\r\n\t\r\n\r\nOslo\tB-LOC",
        "Mira NNP B-PER\nleft VBD O\n\nOslo NNP B-LOC\n\n\n",
        "-DOCSTART- O\nMira B-PER\nleft O\n-DOCSTART- O\nOslo B-LOC\n",
        "# id = 1\nMira B-PER\nleft O\n\n# a remark in passing\nOslo B-LOC\n",
        "Mira left####Mira=B-PER left=O\nOslo####Oslo=B-LOC\n",
        '{"tokens": ["Mira", "left"], "ner_tags": ["B-PER", "O"]}\n\n{"tokens": ["Oslo"], "ner_tags": ["B-LOC"]}\n',
        '[{"words": "Mira left", "labels": "B-PER O"},\n {"words": "Oslo", "labels": "B-LOC"}]',
        "tokens\ttags\nMira left\tB-PER O\nOslo\tB-LOC\n",
    ],
)
def test_tagging_formats_are_told_by_content(content):
    assert sentences(write("data.txt", content)) == TWO


def test_hash_is_a_token():
    found = sentences(write("a.txt", "# O\n1 O\n\n#news B-TAG\n"))
    assert found == [(["#", "1"], ["O", "O"]), (["#news"], ["B-TAG"])]


def test_tag_column_by_index():
    assert sentences(write("a.txt", "Mira NNP B-PER\n"), columns={"tags": 1}) == [(["Mira"], ["NNP"])]


def test_conllu_skips_ranges_and_empty_nodes():
    rows = [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "n't", "PART"), ("2.1", "go", "VERB")]
    content = "# sent_id = s7\n" + "".join("\t".join([n, word, "_", tag, *"______"]) + "\n" for n, word, tag in rows)
    [record] = records(Tagging(), write("a.txt", content))
    assert (record.id, record.tokens, record.tags) == ("s7", ["do", "n't"], ["AUX", "PART"])


def test_parallel_files():
    write("set/seq.in", "Mira  left\nOslo\n")
    write("set/seq.out", "B-PER O\nB-LOC\n")
    write("set/label", "person\nplace\n")
    assert sentences("set") == sentences("set/seq.in") == TWO
    assert [label for _, label in texts("set")] == ["person", "place"]
    write("set/seq.out", "B-PER O\n")
    with pytest.raises(DataError, match=r"seq\.out:2"):
        sentences("set")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "a O\nb O\nc\nd O\n", r"a\.txt:3: 1 column"),
        ("a.jsonl", '{"tokens": ["a"], "tags": ["O"]}\n{"tokens": [', r"a\.jsonl:2: not valid JSON"),
        ("a.jsonl", '{"tokens": ["a", "b"], "tags": ["O"]}', r"a\.jsonl:1: 2 words but 1 tags"),
        ("a.json", '[\n{"tokens": ["a"], "tags": ["O"]},\n7]', r"a\.json:3: expected an object"),
        ("a.jsonl", '{"tokens": ["a"], "pos_tags": ["X"], "chunk_tags": ["O"]}', "dataset.columns.tags=pos_tags"),
    ],
)
def test_bad_rows_are_named(name, content, message):
    with pytest.raises(DataError, match=message):
        sentences(write(name, content))


def test_glob_is_sorted_and_a_miss_is_an_error():
    write("p/2.txt", "Oslo B-LOC\n")
    write("p/1.txt", "Mira B-PER\nleft O\n")
    assert sentences("p/*.txt") == TWO
    with pytest.raises(DataError, match=r"dataset\.train: no file matches"):
        sentences("p/*.conll")


def test_cells_stay_text():
    assert texts(write("a.csv", "text,label\nNA,007\nnull,NA\n")) == [("NA", "007"), ("null", "NA")]


def test_unused_json_field_of_mixed_types():
    rows = [{"text": "a", "label": 1, "more": [1]}, {"text": "b", "label": 0, "more": "x"}]
    assert texts(write("a.json", rows)) == [("a", 1), ("b", 0)]


def test_quotes_in_tsv():
    stray = 'text\tlabel\n"an open quote\tx\nand "its end"\ty\n'
    assert texts(write("a.tsv", stray)) == [('"an open quote', "x"), ('and "its end"', "y")]
    assert texts(write("b.tsv", 'text\tlabel\n"say ""hi"""\tx\n')) == [('say "hi"', "x")]


def test_table_without_a_header():
    assert texts(write("a.tsv", "fine\t1\ndull\t0\ngreat\t1\n")) == [("fine", "1"), ("dull", "0"), ("great", "1")]


def test_parquet_and_gzip():
    pyarrow.parquet.write_table(pyarrow.table({"sentence": ["a"], "label": [3]}), "a.parquet")
    Path("a.jsonl.gz").write_bytes(gzip.compress(b'{"text": "a", "label": 3}'))
    assert texts("a.parquet") == texts("a.jsonl.gz") == [("a", 3)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks(encoding):
    assert texts(write("a.csv", "text,label\n北京,地名\n", encoding)) == [("北京", "地名")]


def test_other_encoding_names_its_key():
    path = write("a.csv", "text,label\n北京,地名\n", "gb18030")
    with pytest.raises(DataError, match=r"a\.csv:2 .*dataset\.encoding"):
        texts(path)
    assert texts(path, encoding="gb18030") == [("北京", "地名")]


@given(SENTENCES, st.sampled_from(" \t"), st.sampled_from(["\n", "\r\n"]))
def test_column_files_round_trip(content, gap, end):
    text = end.join("".join(f"{word}{gap}{tag}{end}" for word, tag in sentence) for sentence in content)
    assert sentences(write("a.txt", text), format="columns") == [
        tuple(map(list, zip(*s, strict=True))) for s in content
    ]


@given(
    st.lists(st.tuples(st.text('a ,;"\n青').map(str.strip), st.sampled_from(["x", "007"])), min_size=1),
    st.sampled_from(",;"),
)
def test_tables_round_trip(rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("text", "label"), *rows])
    objects = [{"text": text, "label": label} for text, label in rows]
    assert texts(write("a.csv", text.getvalue())) == rows
    assert texts(write("a.jsonl", objects)) == texts(write("a.json", json.dumps(objects, indent=1))) == rows


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_content_alone_says_how_a_file_is_packed_and_a_mark_wins_over_the_named_encoding(name, pack):
    Path(name).write_bytes(pack("text,label\n北京,地名\n".encode("utf-16")))
    assert texts(name, encoding="cp1252") == [("北京", "地名")]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("line", [2, 700, 2500])
def test_undecodable_byte_is_placed_on_its_line(line, end):
    lines = [b"text,label", *["café au lait,good".encode()] * 3000]
    lines[line - 1] = b"caf\xe9,good"
    Path("a.csv").write_bytes(end.encode().join(lines))
    with pytest.raises(DataError, match=f"a.csv:{line} is not UTF-8"):
        texts("a.csv")
