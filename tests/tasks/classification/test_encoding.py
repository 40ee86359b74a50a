import pytest
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.data.findings import Findings
from nlpexp.errors import ConfigError
from nlpexp.tasks.classification.encoding import Template, TextEncoder
from nlpexp.tasks.classification.records import Text
from tests.support.commands import refusal, short, succeed, write
from tests.support.tiny import byte_pairs, tiny, word_pieces

TEXTS = st.lists(st.sampled_from(["the", "harbour", "好", "x9"]), min_size=1, max_size=20).map(" ".join)


def encode(tokenizer, template, text, pair=None, *, limit, long_inputs="truncate"):
    template = Template(template, tokenizer, pair=pair is not None, masked="{mask}" in template)
    record = Text(id=0, place="a:1", labelled=False, text=text, pair=pair, label=None)
    return [example for _, example in TextEncoder(tokenizer, template, limit, long_inputs).encode([record], Findings())]


@given(TEXTS, st.none() | TEXTS, st.integers(8, 40), st.sampled_from([word_pieces, byte_pairs]))
def test_plain_input_is_the_tokenizers_own(text, pair, limit, make):
    tokenizer = make()
    [example] = encode(tokenizer, "{text}{text_pair}" if pair else "{text}", text, pair, limit=limit)
    expected = tokenizer(text, pair, truncation=True, max_length=limit)
    assert example["ids"].tolist() == expected["input_ids"]
    assert example["types"].tolist() == expected.get("token_type_ids", [0] * example["length"])


def test_template_is_tokenised_as_the_filled_sentence_is():
    tokenizer = byte_pairs()
    [example] = encode(tokenizer, "It was {mask} . {text}", "the harbour", limit=50)
    assert example["ids"].tolist() == tokenizer.encode("It was<mask> . the harbour")


@given(TEXTS, TEXTS, st.sampled_from(["truncate", "window"]))
def test_mask_survives_and_a_typed_one_stays_text(text, pair, long_inputs):
    tokenizer = word_pieces()
    for example in encode(
        tokenizer, "{text} {text_pair} {mask}", f"[MASK] {text}", pair, limit=12, long_inputs=long_inputs
    ):
        assert example["length"] <= 12
        assert (example["ids"] == tokenizer.mask_token_id).nonzero()[0].tolist() == [example["length"] - 2]


@pytest.mark.parametrize("template", ["{text}", "{mask}", "{mask}{mask}{text}", "{mask}{text}{text_pair}"])
def test_template_needs_one_mask_and_its_texts(template):
    with pytest.raises(ConfigError, match="must hold"):
        Template(template, word_pieces(), pair=False, masked=True)


def preset(name, *rows):
    """Overrides for a preset on the given rows, under two labels."""
    path = write("rows.json", [row | {"label": label} for row in rows for label in "01"])
    files = (f"dataset.train={path}", f"dataset.dev={path}", "dataset.test=null")
    return short("task=classification", f"dataset={name}", f"model.name={tiny('bert')}", "task.max_length=20", *files)


def coreference(text, noun, pronoun):
    spans = {"span1_text": noun[0], "span1_index": noun[1], "span2_text": pronoun[0], "span2_index": pronoun[1]}
    return {"text": text, "target": spans}


def test_wsc_marks_either_order_and_crops_around_the_spans():
    rows = [
        coreference("他是张三", ("张三", 2), ("他", 0)),
        coreference("的" * 30 + "张三" + "了" * 30 + "他好", ("张三", 30), ("他", 62)),
    ]
    shown = succeed("prepare", *preset("clue_wsc", *rows)).out
    assert "[CLS] [ 他 ] 是 _ 张 三 _ [SEP]" in shown
    assert "的 _ 张 三 _ 了" in shown
    assert "了 [ 他 ] 好 [SEP]" in shown


@pytest.mark.parametrize(("pronoun", "message"), [(("他", 1), "span 2 is '他'"), (("三", 3), "overlap")])
def test_wsc_offsets_are_checked(pronoun, message):
    text = refusal("check", *preset("clue_wsc", coreference("他是张三", ("张三", 2), pronoun)))
    assert "rows.json:1" in text
    assert message in text


def test_csl_keywords_come_first():
    shown = succeed("prepare", *preset("clue_csl", {"abst": "新闻", "keyword": ["good", "bad"]})).out
    assert "[CLS] good bad [SEP] 新 闻 [SEP]" in shown
