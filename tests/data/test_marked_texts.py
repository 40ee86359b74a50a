"""Tagged text as corpora and annotation tools have it: spans in other shapes, WebAnno, PubTator, markup, Rasa."""

import json

import pytest

from nlpexp.errors import DataError
from nlpexp.tasks.tagging import Tagging
from tests.support.commands import write
from tests.support.reading import found, read, records, sentences, texts

BOTH = [("MiraLee", "PER"), ("Oslo", "LOC")]
WORDS = ["Mira", "Lee", "left", "Oslo", "."]
TAGS = ["B-PER", "I-PER", "O", "B-LOC", "O"]


@pytest.mark.parametrize(
    "span",
    [
        {"span": [3, 7], "type": "X", "name": "Oslo"},
        {"start": 3, "end": 7, "type": "X", "name": "Oslo, Norway"},
        {"offsets": [[3, 7]], "type": "X", "text": ["Oslo"]},
        {"offset": 3, "length": 4, "category": "X"},
        {"label": ["X"], "points": [{"start": 3, "end": 6, "text": "Oslo"}]},
        [[3, 7], "X"],
        ["X", 3, 7],
        [3, 7, "Oslo", "X"],
        [3, 7, "X", "Oslo"],
        ["Oslo", "X", 3, 7],
    ],
)
def test_shapes_of_a_span(span):
    assert found(write("a.jsonl", [{"text": "to Oslo now", "entities": [span]}])) == [[("Oslo", "X")]]


@pytest.mark.parametrize(
    "row",
    [
        {"ner": [[0, 1, "PER"], [3, 3, "LOC"]]},
        {"entities": [{"type": "PER", "start": 0, "end": 2}, {"type": "LOC", "start": 3, "end": 4}]},
        {"text": "Mira Lee left Oslo.", "ner": [[0, 1, "PER"], [3, 3, "LOC"]]},
        {"text": "Mira Lee left Oslo.", "ner": [[0, 8, "PER"], [14, 18, "LOC"]]},
    ],
)
def test_spans_beside_words_count_whatever_fits_and_an_empty_list_is_an_answer(row):
    empty = {key: "So" if key == "text" else [] for key in row} | {"tokens": ["So"]}
    assert sentences(write("a.jsonl", [empty, row | {"tokens": WORDS}])) == [(["So"], ["O"]), (WORDS, TAGS)]


def test_where_nothing_shows_the_last_word_it_asks():
    path = write("a.jsonl", [{"tokens": ["play", "some", "old", "jazz"], "ner": [[2, 3, "X"]]}])
    with pytest.raises(DataError, match=r"offsets=words if this one is 'old', or dataset.offsets=words_inclusive"):
        found(path)
    assert found(path, offsets="words") == [[("old", "X")]]
    assert found(path, offsets="words_inclusive") == [[("oldjazz", "X")]]
    spaced = write("b.jsonl", [{"text": "play some old jazz", "ner": [[2, 4, "X"]]}])
    assert found(spaced, offsets="words") == [[("oldjazz", "X")]]


def test_spans_of_words_that_overlap_or_lie_outside():
    path = write("a.jsonl", [{"tokens": WORDS, "ner": [[0, 1, "PER"], [1, 1, "LOC"]]}])
    with pytest.raises(DataError, match=r"dataset\.overlaps=longest"):
        found(path)
    assert found(path, overlaps="shortest") == [[("Lee", "LOC")]]
    assert records(Tagging(head="spans"), path)[0].nested == [["O", "B-LOC", "O", "O", "O"]]
    with pytest.raises(DataError, match=r"b\.jsonl:1: the span 14 to 18 is not among the 5 words"):
        found(write("b.jsonl", [{"tokens": WORDS, "ner": [[14, 18, "LOC"]]}]))


def test_dygie_counts_through_the_document():
    row = {"doc_key": "a", "sentences": [["So", "."], WORDS], "ner": [[], [[2, 3, "PER"], [5, 5, "LOC"]]]}
    assert sentences(write("a.json", [row])) == [(["So", "."], ["O", "O"]), (WORDS, TAGS)]


def test_names_before_suffixes_are_no_misfit():
    rows = [{"text": f"Dün {city}da kaldık", "label": [[4, 4 + len(city), "X"]]} for city in ["Ankara", "Bursa"] * 3]
    assert "inside a word" in read(Tagging(), write("a.jsonl", rows))[1]


WEBANNO = """\
#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue|coarseValue
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value
#T_RL=webanno.custom.Link|kind|BT_de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity


#Sentence.id=s1
#Text=😊 Mira Lee
#Text=left Oslo-Graz
1-1	0-2	😊	SYM	*	_	_	_	_
1-2	3-7	Mira	NNP	*	*[1]|*[2]	PER[1]|FIRST\\_NAME[2]	_	_
1-3	8-11	Lee	NNP	*	*[1]	PER[1]	_	_
1-4	12-16	left	VBD	*	*	*	_	_
1-5	17-26	Oslo-Graz	NNP	*	_	_	_	_
1-5.1	22-26	Graz	_	_	http://example.org/Q1	LOC	from	1-2[1_0]

#Text=So \\_
2-1	27-29	So	RB	*	_	_	_	_
2-2	30-31	\\_	SYM	*	_	_	_	_
"""


def test_webanno_with_stacked_spans_parts_of_tokens_and_other_layers():
    path = write("a.tsv", WEBANNO)
    assert found(path, overlaps="longest") == [[("MiraLee", "PER"), ("Graz", "LOC")], []]
    assert found(path, overlaps="shortest")[0][0] == ("Mira", "FIRST_NAME")
    assert "Spans have no NamedEntity.value" in read(Tagging(), path, overlaps="longest")[1]
    assert sentences(path, overlaps="longest")[1] == (["So", "_"], ["O", "O"])
    assert sentences(path, columns={"tags": "POS.PosValue"})[1] == (["So", "_"], ["RB", "SYM"])
    with pytest.raises(DataError, match=r"b\.tsv:18: expected a token"):
        found(write("b.tsv", WEBANNO.replace("So\tRB\t*\t_\t_", "So")), overlaps="longest")


def test_webanno_layers_without_values_are_types_and_several_with_values_are_a_choice():
    body = "\n\n#Text=Mira Lee Oslo\n1-1\t0-4\tMira\t{0}[1]\t_\n1-2\t5-8\tLee\t{0}[1]\t_\n1-3\t9-13\tOslo\t_\t{1}\n"
    head = "#FORMAT=WebAnno TSV 3.2\n#T_SP=webanno.custom.PER|{0}\n#T_SP=webanno.custom.LOC|{0}\n"
    assert found(write("a.tsv", head.format("") + body.format("*", "*"))) == [BOTH]
    with pytest.raises(DataError, match=r"dataset\.columns\.tags=PER\.kind"):
        found(write("b.tsv", head.format("kind") + body.format("a", "b")))


def test_pubtator_with_relations_and_a_mention_that_lacks_its_quotes():
    lines = ['7|t|"Mira Lee" left.', "7|a|Oslo | rain", "7\t0\t10\t Mira Lee \tPER\tD1|D2\tMira|Lee"]
    lines += ["7\t17\t21\tOslo\tLOC", "7\tCID\tD1\tD2", "8|t|So", "8|a|"]
    path = write("a.txt", "\r\n".join(lines))
    assert found(path) == [[('"MiraLee"', "PER"), ("Oslo", "LOC")], []]
    assert "Relations are not read (1 in all; first at a.txt:5)" in read(Tagging(), path)[1]
    with pytest.raises(DataError, match=r"b\.txt:3: expected"):
        found(write("b.txt", "\n".join([*lines[:2], "7\t0\t10"])))


@pytest.mark.parametrize(
    "mark",
    [
        "<{1}>{0}</{1}>",
        '<ENAMEX TYPE="{1}">{0}</ENAMEX>',
        "<START:{1}> {0} <END>",
        "[{0}]({1})",
        "[@{0}#{1}*]",
        "[{1} : {0}]",
        "[{1} {0} ]",
        "{{{{{1}:{0}}}}}",
        "<{0}:{1}>",
    ],
)
def test_marks_in_the_text(mark):
    path = write("a.txt", f"🎉 {mark.format('Mira Lee', 'PER')}, <unk> left {mark.format('Oslo', 'LOC')}\nSo [sic]\n")
    assert found(path) == [BOTH, []]
    assert records(Tagging(), path)[0].text == "🎉 Mira Lee, <unk> left Oslo"


def test_elements_nest_and_those_of_the_layout_are_no_entities():
    path = write("a.sgml", "<DOC>\n<s><ORG>A&amp;B of <LOC>Oslo</LOC></ORG> <b>fell</b></s>\n</DOC>\n")
    assert found(path, overlaps="longest") == [[("A&BofOslo", "ORG")]]
    assert found(path, overlaps="shortest") == [[("Oslo", "LOC")]]
    with pytest.raises(DataError, match=r"b\.txt:2: <PER> is not closed"):
        found(write("b.txt", "<PER>Mira</PER> left\n<PER>Lee too\n"))


RASA = """\
# Our bot
version: "3.1"
nlu:
  - intent: no
    examples: |
      - not [Mira Lee](PER:mira): [Oslo]{"entity": "LOC", "role": "to"}
      # - not this
  - synonym: mira
    examples: |
      - Mira
  - intent: go
    examples:
      - text: |
          to [Oslo][{"entity": "LOC"}]
        metadata: {mood: calm}
"""


def test_rasa_has_intents_and_entities():
    path = write("nlu.yml", RASA)
    assert texts(path) == [("not Mira Lee: Oslo", "no"), ("to Oslo", "go")]
    assert found(path) == [BOTH, BOTH[1:]]
    rows, said = read(Tagging(), path)
    assert [row.place for row in rows] == ["nlu.yml:6", "nlu.yml:13"]
    assert "first at nlu.yml:7" in said
    assert "first at nlu.yml:8" in said
    with pytest.raises(DataError, match=r"bad\.yml:\d+: not valid YAML"):
        texts(write("bad.yml", RASA + "  - intent: [\n"))


def project(pattern):
    """doccano's export, in which x is a text with an entity."""
    return [{"id": n, "text": "Mira left", "label": [[0, 4, "PER"]] * (own == "x")} for n, own in enumerate(pattern)]


def labelled(path, **options):
    rows, said = read(Tagging(**options), path)
    return sum(row.labelled for row in rows), said


def test_texts_that_nobody_opened_are_unlabelled():
    count, said = labelled(write("a.jsonl", project("x-x" * 10 + "-" * 170)))
    assert count == 30
    assert "task.empty_lists=negative (170 in all; first at a.jsonl:31)" in said
    assert labelled(write("b.jsonl", project("x-x" * 10 + "---"))) == (33, "")
    count, said = labelled(write("c.jsonl", project(("x" + "-" * 14) * 4)))
    assert count == 60
    assert "task.empty_lists=unlabelled (56 in all" in said


def test_brat_reports_empty_and_stray_files():
    for n, row in enumerate(project("xxx" + "-" * 12)):
        write(f"d/{n:02}.txt", row["text"])
        write(f"d/{n:02}.ann", "T1\tPER 0 4\tMira\n" * len(row["label"]))
    write("d/more.docx", "")
    count, said = labelled("d")
    assert count == 3
    assert "An empty .ann" in said
    assert "more.docx" in said


def test_what_was_submitted_without_a_span_stays_an_answer():
    def task(row):
        result = [{"value": {"start": a, "end": b, "labels": [c]}} for a, b, c in row["label"]]
        return {"id": row["id"], "data": {"text": row["text"]}, "annotations": [{"result": result}]}

    assert labelled(write("a.json", json.dumps(list(map(task, project("x" * 5 + "-" * 20)))))) == (25, "")
