"""Offsets, overlaps, and the formats that give spans or tags."""

import json

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data.formats.tools import doccano, label_studio
from nlpexp.data.formats.tools.marked import Marked, Project, Stretch
from nlpexp.data.offsets import utf16_length
from nlpexp.errors import DataError
from nlpexp.tasks.tagging import Tagging, layouts
from nlpexp.tasks.tagging.schemes import BIO
from tests.support.commands import write
from tests.support.reading import TWO, found, read, sentences

COUNTS = {
    "characters": len,
    "utf16": utf16_length,
    "characters_lf": lambda text: len(text.replace("\r\n", "\n")),
    "utf16_lf": lambda text: utf16_length(text.replace("\r\n", "\n")),
    "characters_crlf": lambda text: len(regex.sub(r"\r?\n", "\r\n", text)),
    "graphemes": lambda text: len(regex.findall(r"\X", text)),
    "bytes": lambda text: len(text.encode()),
}


def counted(text, word, units):
    start = text.index(word)
    return [COUNTS[units](text[:start]), COUNTS[units](text[: start + len(word)]), "X"]


@pytest.mark.parametrize("units", COUNTS)
def test_word_boundaries_show_how_a_file_counts(units):
    rows = [
        (f"{lead} café\r\nvisitors\n\nreached {city} yesterday", city)
        for lead, city in (("🎉🎉🎉", "Tallinn"), ("👩‍🚒", "Valparaiso"), ("🇵🇹🇪🇪", "Edinburgh"))
    ]
    path = write("a.jsonl", [{"text": text, "label": [counted(text, city, units)]} for text, city in rows])
    assert found(path) == found(path, offsets=units) == [[(city, "X")] for _, city in rows]
    assert ("Offsets are read as" in read(Tagging(), path)[1]) == (units != "characters")


def test_rows_of_one_file_may_count_differently():
    text = "🎉🎉 we reached Tallinn yesterday"
    rows = [{"text": text, "label": [counted(text, "Tallinn", units)]} for units in ("utf16", "characters", "utf16")]
    assert found(write("a.jsonl", rows)) == [[("Tallinn", "X")]] * 3


def test_where_nothing_shows_the_units_it_asks_and_either_answer_is_obeyed():
    rows = [{"text": "🎉我在杭州开店", "label": [[4, 6, "X"]]}]
    with pytest.raises(
        DataError, match=r"offsets=characters if the span is '州开', or dataset.offsets=utf16 if it is '杭州'"
    ):
        found(write("a.jsonl", rows), skip_bad_rows=True)
    assert (found("a.jsonl", offsets="utf16"), found("a.jsonl", offsets="characters")) == (
        [[("杭州", "X")]],
        [[("州开", "X")]],
    )
    assert found(write("b.jsonl", [*rows, {"text": "杭州很大", "label": [[0, 2, "X"]]}])) == [[("杭州", "X")]] * 2


def test_inclusive_ends_need_more_than_one_slip():
    rows = [{"text": f"to {city} now", "label": [[3, 2 + len(city), "X"]]} for city in ("Oslo", "Graz")]
    assert found(write("a.jsonl", rows)) == [[("Oslo", "X")], [("Graz", "X")]]
    assert "'Osl' of 'Oslo'" in read(Tagging(), write("b.jsonl", rows[:1]))[1]


def test_offsets_that_count_words_are_refused():
    rows = [{"text": "Yesterday Mira reached Oslo", "entities": [{"start": 1, "end": 2, "type": "X"}]}] * 5
    with pytest.raises(DataError, match="may count words"):
        found(write("a.jsonl", rows))


@pytest.mark.parametrize(
    "span",
    [
        {"start": 3, "end": 7, "entity": "X", "value": "a synonym"},
        {"start": "3", "end": 7.0, "label": "X"},
        {"begin": 3, "end": 7, "tag": "X"},
        {"start_idx": 3, "end_idx": 6, "type": "X", "entity": "Oslo"},
        {"start": 5, "end": 9, "labels": ["X"], "text": "Oslo"},
    ],
)
def test_names_of_a_spans_parts_and_a_quote_that_has_moved(span):
    assert found(write("a.jsonl", [{"text": "to Oslo now", "entities": [span]}])) == [[("Oslo", "X")]]


def test_overlaps():
    path = write("a.jsonl", [{"text": "Bank of Oslo AS", "label": [[0, 12, "ORG"], [8, 12, "LOC"], [8, 15, "ORG"]]}])
    assert found(path, overlaps="longest") == [[("BankofOslo", "ORG")]]
    assert found(path, overlaps="shortest") == [[("Oslo", "LOC")]]
    assert "(2 in all" in read(Tagging(), path, overlaps="longest")[1]
    with pytest.raises(DataError, match=r"a\.jsonl:1: .*dataset\.overlaps=longest"):
        found(path)


def spacy_2(*sentences):
    tokens = [[{"orth": w, "ner": t, "tag": "NN"} for w, t in zip(*own, strict=True)] for own in sentences]
    return [{"id": 0, "paragraphs": [{"raw": None, "sentences": [{"tokens": own} for own in tokens]}]}]


PAIRS = [["Mira left", {"entities": [[0, 4, "PER"]]}], ["Oslo", {"entities": [[0, 4, "LOC"]]}]]
DOCS = [
    {"text": text, "ents": [{"start": 0, "end": 4, "label": own["entities"][0][2]}], "tokens": [{"id": 0, "start": 0}]}
    for text, own in PAIRS
]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(PAIRS),
        json.dumps(PAIRS, indent=1),
        PAIRS,
        json.dumps({"classes": [], "annotations": [PAIRS[0], None, PAIRS[1]]}, indent=1),
        DOCS,
        json.dumps(spacy_2(*TWO), indent=1),
        "Mira/B-PER left/O\nOslo/B-LOC\n",
        "Mira_B-PER left_O\nOslo_B-LOC\n",
        "Mira|NNP|B-PER left|VBD|O\nOslo|NNP|B-LOC\n",
        "Mira/B-PER\nleft/O\n\nOslo/B-LOC\n",
        "-DOCSTART- -X- O\nMira -X- _ B-PER\nleft -X- _ O\n\nOslo -X- _ B-LOC\n",
        "Mira B-PER O\nleft O O\n\nOslo B-LOC O\n",
        "Mira B-PER B-ORG O\nleft O O O\n\nOslo B-LOC O O\n",
        "Mira B-NP B-PER\nleft B-VP O\n\nOslo B-NP B-LOC\n",
    ],
    ids=range(14),
)
def test_other_layouts_give_the_clean_sentences(content):
    assert sentences(write("data", content)) == TWO


def test_two_full_layers_of_one_scheme_are_the_users_choice():
    path = write("a.txt", "Mira B-PER B-LOC\nleft O O\n\nOslo B-LOC B-LOC\n")
    with pytest.raises(DataError, match=r"dataset\.columns\.tags=1"):
        sentences(path)
    assert sentences(path, columns={"tags": 1}) == TWO


def test_slashes_in_words_and_bracketed_groups():
    assert sentences(write("a.txt", "1/2/m [中央/n 电台/n]nt //w\n")) == [
        (["1/2", "中央", "电台", "/"], ["m", "n", "n", "w"])
    ]


def test_brat():
    write("d/a.txt", "Mira\r\nLee met\r\nthem in Oslo")
    write("d/a.ann", "T1\tPER 0 4;5 8\tMira Lee\nT2\tLOC 21 25\tOslo\n#1\tAnnotatorNotes T1\tsure\nA1\tNegated T2\n")
    write("d/sub/b.txt", "Not looked at")
    write("d/annotation.conf", "[entities]")
    both = [("MiraLee", "PER"), ("Oslo", "LOC")]
    assert found("d") == [both, []]
    assert found("d/a.txt") == found("d/a.ann") == found("d/a.*") == [both]
    assert [record.labelled for record in read(Tagging(), "d")[0]] == [True, False]
    write("d/c.ann", "")
    with pytest.raises(DataError, match=r"no c\.txt"):
        found("d")


PARTS = st.lists(
    st.tuples(
        st.text("ab青松🎉𠮷é#", min_size=1, max_size=4),
        st.sampled_from([None, "X", "a type"]),
        st.sampled_from([" ", "\r\n", "\n", ", "]),
    ),
    min_size=1,
    max_size=6,
)


def marked(parts):
    text, spans = "", []
    for word, kind, gap in parts:
        spans += [Stretch(len(text), len(text) + len(word), kind)] * bool(kind)
        text += word + gap
    return Marked(7, text, spans=spans)


def as_brat(rows):
    for n, row in enumerate(rows):
        write(f"{len(rows)}/{n}.txt", row.text)
        lines = [f"T{a}\t{kind.replace(' ', '-')} {a} {b}\t{row.text[a:b]}\n" for a, b, kind in row.spans]
        write(f"{len(rows)}/{n}.ann", "".join(lines))
    return str(len(rows))


def as_prodigy(row):
    return {
        "text": row.text,
        "spans": [{"start": a, "end": b, "label": c} for a, b, c in row.spans],
        "answer": "accept",
    }


def as_cluener(row):
    label = {}
    for start, end, kind in row.spans:
        label.setdefault(kind, {}).setdefault(row.text[start:end], []).append([start, end - 1])
    return {"text": row.text, "label": label}


@given(st.lists(PARTS.map(marked), min_size=1, max_size=3))
def test_random_spans_go_through_each_writer_and_reader(rows):
    expected = [[(row.text[start:end], kind) for start, end, kind in row.spans] for row in rows]
    if not any(expected):
        return
    assert found(write("studio.json", label_studio.write(rows, Project()))) == expected
    assert found(write("doccano.jsonl", doccano.write(rows))) == expected
    assert found(write("prodigy.jsonl", list(map(as_prodigy, rows)))) == expected
    assert found(write("cluener.json", list(map(as_cluener, rows)))) == expected
    pairs = [[row.text, {"entities": row.spans}] for row in rows]
    assert found(write("pairs.json", json.dumps(pairs)), offsets="characters") == expected
    assert found(as_brat(rows)) == [[(words, kind.replace(" ", "-")) for words, kind in own] for own in expected]
    tagged = [{"tokens": tokens, "tags": tags} for tokens, tags in sentences("doccano.jsonl")]
    assert found(write("a.conll", layouts.conll(BIO, tagged))) == expected
