"""One cut for training, scoring and prediction, which never sees the gold spans."""

import json
from itertools import product

import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st

import nlpexp
from nlpexp.data.formats.tools.marked import Stretch
from nlpexp.tasks.tagging import documents
from nlpexp.tasks.tagging.cutting import Cut, Cutter, Reach
from nlpexp.tasks.tagging.encoding import WindowEncoder
from nlpexp.tasks.tagging.planning import Inherited, plan_cut
from nlpexp.tasks.tagging.records import Sentence, segment
from nlpexp.tasks.tagging.schemes import TagSet
from nlpexp.tasks.tagging.spans import tag_by_spans
from tests.support.commands import found, read_rows, refusal, short, succeed, train, write
from tests.support.tagging import LEARN, own
from tests.support.tiny import byte_pairs, word_pieces

CUTS = ["words", "parts", "pieces", "characters"]
LANGUAGES = {
    "korean": (["민수", "지영"], ["서울", "부산"], "{PER}는 {LOC}에 갔다"),
    "thai": (["มาลี", "วิชัย"], ["ระยอง", "ลำปาง"], "เราพบ{PER}ที่{LOC}เมื่อวาน"),
    "turkish": (["Elif", "Burak"], ["Konya", "Adana"], "{PER}'in evi {LOC}'dadır."),
    "turkish without apostrophes": (["Elif", "Burak"], ["Konya", "Adana"], "{PER} dün {LOC}da kaldı."),
}


def marked(template, **names):
    text = template.format(**names)
    return {"text": text, "label": [[text.index(n), text.index(n) + len(n), kind] for kind, n in names.items()]}


def rows_in(language):
    people, places, template = LANGUAGES[language]
    return [marked(template, PER=person, LOC=place) for person, place in product(people, places)]


def files(rows):
    file = write("rows.jsonl", rows)
    return (
        "dataset=files",
        "dataset.offsets=characters",
        *(f"dataset.{name}={file}" for name in ("train", "dev", "test")),
    )


def sentence(text, *spans):
    tokens, [tags] = tag_by_spans(text, [Stretch(*span) for span in spans], lambda part: segment(part, False))
    return Sentence(id=0, place="", labelled=True, tokens=tokens, tags=tags, text=text)


def f1_of_raw_text(model, rows):
    """Counted here, from the offsets that `predict` gives."""
    predicted = model.predict([row["text"] for row in rows])
    said = {(n, e["start"], e["end"], e["type"]) for n, row in enumerate(predicted) for e in row["entities"]}
    true = {(n, *span) for n, row in enumerate(rows) for span in row["label"]}
    return 2 * len(said & true) / (len(said) + len(true))


@pytest.mark.parametrize(
    ("language", "head"),
    [("korean", "label_words"), ("thai", "spans"), ("turkish", "linear"), ("turkish without apostrophes", "linear")],
)
def test_names_are_found_inside_words_of_raw_text(language, head):
    rows = rows_in(language)
    run = train(*files(rows), *LEARN, f"task.head={head}", "trainer.max_steps=80", "trainer.eval_every=80")
    assert run.metrics["test"]["f1"] == f1_of_raw_text(nlpexp.load(run.folder), rows) == 1


def test_a_span_out_of_reach_is_a_miss():
    rows = rows_in("turkish without apostrophes")
    run = train(*files(rows), *LEARN, "task.cut=words", "baselines=true")
    model = nlpexp.load(run.folder)
    assert [entity["text"] for entity in model.predict([rows[0]["text"]])[0]["entities"]] == ["Elif", "Konyada"]
    assert run.metrics["test"]["f1"] == model.evaluate(rows)["f1"] == f1_of_raw_text(model, rows) == 0.5
    assert run.metrics["test"]["errors/boundary"] == found(run.report, "test", "spans_out_of_reach")[0]["count"] == 4
    assert run.json("baselines.json")["dictionary"]["test"]["f1"] == 0.5


def test_rows_that_a_run_writes_do_not_give_their_spans_away():
    keys = (*files(rows_in("turkish without apostrophes")), *LEARN, "task.cut=words")
    run = train(*keys, "export=hf")
    succeed("prepare", *short(*keys), "output=read.jsonl")
    assert nlpexp.load(run.folder).evaluate("read.jsonl")["f1"] == 0.5
    assert run.json("export/hf/export_check.json")["export"]["score"] == 0.5
    [row, *_] = read_rows("read.jsonl")
    assert "do not spell" in refusal("evaluate", "run=run", "input=" + write("a.jsonl", [row | {"cut_from": "Elif"}]))


def test_a_corpus_of_thai_words_tags_raw_text():
    run = train(*own("เรา/O พบ/O มาลี/B-PER ที่/O ระยอง/B-LOC", "วิชัย/B-PER ไป/O ลำปาง/B-LOC"), *LEARN)
    raw, words = nlpexp.load(run.folder).predict(["วิชัยไปลำปาง", ["วิชัย", "ไป", "ลำปาง"]])
    assert [(entity["text"], entity["type"]) for entity in raw["entities"]] == [("วิชัย", "PER"), ("ลำปาง", "LOC")]
    assert words["tags"] == ["B-PER", "O", "B-LOC"]
    assert [e["confidence"] for e in raw["entities"]] == pytest.approx([e["confidence"] for e in words["entities"]])


def test_a_line_end_closes_a_span_unless_the_model_is_older():
    run = train(*own("Mira/B-PER Okafor/I-PER left/O"), *LEARN, "task.head=linear", "task.sentences=whole")

    def names():
        return [entity["text"] for entity in nlpexp.load(run.folder).predict(["Mira\nOkafor left"])[0]["entities"]]

    assert names()[0] == "Mira"
    manifest = run.json("model/nlpexp.json")
    del manifest["task"]["state"]["cut"]
    write(run.folder / "model/nlpexp.json", json.dumps(manifest))
    assert names() == ["Mira\nOkafor"]


@given(st.text("ab 1.'-\n青서울ที่ร", min_size=2), st.data(), st.sampled_from(CUTS))
def test_the_units_do_not_depend_on_the_spans(text, data, name):
    start = data.draw(st.integers(0, len(text) - 1))
    spans = [(start, data.draw(st.integers(start + 1, len(text))), "X")]
    cutter = Cutter(Cut(name), TagSet(), byte_pairs())
    views = [cutter.view(sentence(text, *some)) for some in (spans, [])]
    assert views[0].tokens == views[1].tokens
    assert "".join("".join(views[0].tokens).split()) == "".join(text.split())


@pytest.mark.parametrize("make", [word_pieces, byte_pairs])
def test_pieces_are_read_as_the_tokenizer_reads_their_word(make):
    tokenizer: transformers.PreTrainedTokenizerBase = make()
    units = Cutter(Cut("pieces"), TagSet(), tokenizer).spelt(["Konyadakiler"])
    encoder = WindowEncoder(tokenizer, 64, 0)
    encoder.learn(units)
    assert len(units) > 1
    assert [id for unit in units for id in encoder._pieces[unit]] == tokenizer(" Konyadakiler")["input_ids"][1:-1]


@pytest.mark.parametrize(
    ("words", "cut"),
    [
        ("Mira/B-PER 's/O U.S.-made/O car/O", "words"),
        ("서울에서/B-LOC 왔다/O", "words"),
        ("서울/B-LOC 에서/O 왔다/O", "characters"),
        ("ໄປ/O ວຽງຈັນ/B-LOC", "characters"),
        ("Konya/B-LOC 'da/O kaldı/O", "parts"),
        ("Konya/B-LOC '/O da/O kaldı/O", "parts"),
        ("de/O l'/O Italie/B-LOC", "parts"),
        ("去了/O 北京/B-LOC", "parts"),
    ],
)
def test_a_corpus_of_words_gets_the_cut_that_its_raw_text_needs(words, cut):
    tokens, tags = map(list, zip(*(item.split("/") for item in words.split()), strict=True))
    corpus = [Sentence(id=0, place="", labelled=True, tokens=tokens, tags=tags)]
    assert plan_cut(Reach.of(corpus, TagSet(), byte_pairs())).value == cut


@pytest.mark.parametrize(
    ("shares", "per_piece", "earlier", "cut"),
    [
        ([0.999, 1], 1, None, "words"),
        ([0.97, 0.995, 1], 1, None, "parts"),
        ([0.6, 0.8, 0.94, 1], 3, None, "pieces"),
        ([0.4, 0.45, 0.94, 1], 1.3, None, "characters"),
        ([0.5, 0.5, 0.7, 1], 3, None, "characters"),
        ([1], 1, "characters", "characters"),
        ([0.97, 1], 1, "words", "words"),
        ([0.5, 1], 1, "words", "parts"),
    ],
)
def test_a_finer_cut_must_bring_spans_into_reach(shares, per_piece, earlier, cut):
    reach = Reach(shares=dict(zip(CUTS, shares, strict=False)), characters_per_piece=per_piece)
    assert plan_cut(reach, earlier and Inherited(cut=earlier)).value == cut


def test_a_long_line_is_split_a_stretch_at_a_time(monkeypatch):
    sizes, whole = [], documents.get_sentence_boundaries
    monkeypatch.setattr(documents, "get_sentence_boundaries", lambda *call: sizes.append(len(call[1])) or whole(*call))
    assert documents.sentence_starts(sentence("他去了北京。" * 3000), True) == list(range(6, 18_000, 6))
    assert max(sizes) <= documents.STRETCH
