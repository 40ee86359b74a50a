"""Fewer layers, a trimmed vocabulary, and a static table."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import transformers
from safetensors.torch import load_file

import nlpexp
from nlpexp.errors import DataError
from nlpexp.inference.export.one_file import libraries_of
from nlpexp.models.small import vocabulary, words
from nlpexp.tasks.frame import pieces_of
from tests.support.cases import first_quick
from tests.support.commands import read_rows, refusal, short, succeed, train, write
from tests.support.examples import assert_example_equals_predict
from tests.support.tiny import tiny, word_pieces
from tests.support.topics import encoder, rows_of

STATIC = ("task=classification", "model=static", "model.pair_weights=2048")


def own(split, rows):
    return f"dataset.{split}=" + str(write(f"{split}.jsonl", "".join(json.dumps(row) + "\n" for row in rows)))


def inputs():
    return write("inputs.txt", "".join(row["text"] + "\n" for row in rows_of(2, 3)) + "?\n你好 Zzyzx\n")


@pytest.mark.parametrize("architecture", first_quick(["modernbert", "roberta", "distilbert"]))
def test_a_model_of_fewer_layers_exports_without_the_others(architecture):
    train(f"model.name={tiny(architecture)}", "model.layers=1", "export=hf")
    assert transformers.AutoConfig.from_pretrained("run/export/hf").num_hidden_layers == 1
    layers = {
        part for name in load_file("run/export/hf/model.safetensors") for part in name.split(".") if part.isdigit()
    }
    assert layers == {"0"}


@pytest.mark.parametrize("adapter", first_quick(["lora", "full"]))
def test_a_trimmed_model_answers_as_the_whole_one(adapter, monkeypatch):
    monkeypatch.setattr(vocabulary, "MORE_TOKENS", 5)
    data = ("task=classification", f"model.name={encoder()}", own("train", rows_of(4, 0)), "dataset.dev_share=0")
    data += ("task.learn_names=false",)
    whole = train(*data, f"adapter={adapter}", "model.dropout=0", "run_dir=whole")
    cut = train(*data, f"adapter={adapter}", "model.dropout=0", "model.trim_vocabulary=true", "export=hf")
    assert cut.column("loss")[0] == pytest.approx(whole.column("loss")[0], abs=1e-5)
    config, tokenizer = (
        auto.from_pretrained("run/export/hf") for auto in (transformers.AutoConfig, transformers.AutoTokenizer)
    )
    assert config.vocab_size == len(tokenizer) < len(word_pieces()) - 100
    assert not hasattr(config, vocabulary.KEY)
    assert tokenizer.unk_token_id not in tokenizer("good morning Zzyzx").input_ids
    assert_example_equals_predict("run/export/hf", inputs(), "run")


def test_a_unigram_vocabulary_still_cuts_any_text(monkeypatch):
    monkeypatch.setattr(vocabulary, "MORE_TOKENS", 1)
    entries = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁дом", "▁the", "▁cat", "▁act", "▁tea", *"thecaдом", "<mask>"]
    whole = transformers.XLMRobertaTokenizer(vocab=[(token, -1.0) for token in entries])
    cut = vocabulary.trimmed(whole, vocabulary.kept_ids(vocabulary.packed(vocabulary.tokens_for(whole, ["the cat"]))))
    cut.save_pretrained("saved")
    cut = transformers.AutoTokenizer.from_pretrained("saved")
    tokens = cut.convert_ids_to_tokens(cut("the act дом tea").input_ids)
    assert tokens == ["<s>", "▁the", "▁act", "▁", "д", "о", "м", "▁", "t", "e", "a", "</s>"]
    assert cut.mask_token_id == len(cut) - 1 == len(whole) - 3


def test_a_static_model_learns_word_order_and_needs_no_encoder_afterwards():
    shutil.copytree(encoder(), "encoder")
    rows = [
        {"text": f"{first} {second} {row['text']}", "label": first}
        for row in rows_of(10, 0)
        for first, second in (("good", "bad"), ("bad", "good"))
    ]
    data = (own("train", rows[:60]), own("test", rows[60:]), "dataset.dev_share=0")
    run = train(*STATIC, "model.name=./encoder", *data, "trainer.max_steps=200")
    assert run.metrics["test"]["accuracy"] == 1
    shutil.rmtree("encoder")
    assert nlpexp.load("run").predict(["bad good", ""])[0]["label"] == "bad"
    succeed("export", "run=run", "format=hf", "output=plain")
    assert libraries_of(Path("plain/example.py").read_text()) == ["numpy", "tokenizers"]
    assert_example_equals_predict("plain", inputs(), "run")


@pytest.mark.parametrize("several", first_quick([False, True]))
def test_texts_in_bulk_get_the_rows_of_single_records(several):
    rows = [row | {"label": [row["label"], "any"]} if several else row for row in rows_of(4, 0)]
    settings = ("dataset.dev_share=0", "trainer.max_steps=20", "task.max_length=24", "baselines=false")
    train(*STATIC, f"model.name={encoder()}", own("train", rows), *settings)
    quick, usual = nlpexp.load("run", precision="fp32"), nlpexp.load("run", precision="fp32")
    assert quick._bulk
    usual._bulk = None
    plain = [row["text"] for row in rows_of(2, 3)] + [" Good,\tmorning\r\n", "你好 Zzyzx [SEP]"]
    for texts in (plain, ["", *plain, "good morning " * 40, "\u200b"]):
        for probabilities in (True, False):
            found, expected = (model.predict(texts, probabilities=probabilities) for model in (quick, usual))
            for one, other in zip(found, expected, strict=True):
                assert list(one) == list(other)
                assert (one["id"], one["label"]) == (other["id"], other["label"])
                assert one["confidence"] == pytest.approx(other["confidence"], abs=2e-4)
    with pytest.raises(DataError, match="input:1"):
        quick.predict(["good", "half \ud800"])


@pytest.mark.parametrize("slot_shift", [words.SLOT_SHIFT, 62])  # with four slots, words drive each other out
def test_words_that_are_cut_alone_give_the_tokens_of_their_text(monkeypatch, slot_shift):
    monkeypatch.setattr(words, "SLOT_SHIFT", slot_shift)
    monkeypatch.setattr(words, "KEPT_NUMBERS", 600)
    entries = ["<s>", "<pad>", "</s>", "<unk>", "▁", "▁good", "ing", *"goodmrniä,你", "<mask>"]
    unigram = transformers.XLMRobertaTokenizer(vocab=[(token, -1.0) for token in entries])
    parts, rng = ["good", "Morning", "ä", "a\u0308", ",", "你好", "[SEP]", "</s>", *"   \t\n\xa0\0"], random.Random(0)
    for tokenizer in (transformers.AutoTokenizer.from_pretrained(encoder()), unigram):
        assert words.cuts_by_word(tokenizer)
        cache = words.WordCache(tokenizer, [7], [8, 9])
        for _ in range(30):
            texts = ["".join(rng.choices(parts, k=rng.randrange(9))) for _ in range(rng.randint(1, 6))]
            ids, lengths = cache.cut(texts)
            found = [part.tolist() for part in np.split(ids, lengths.cumsum()[:-1])]
            assert found == [[7, *pieces, 8, 9] for pieces in pieces_of(tokenizer, texts)]
    assert not words.cuts_by_word(transformers.AutoTokenizer.from_pretrained(tiny("roberta")))


def test_whole_words_are_those_that_the_tokenizer_leaves_whole():
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder())
    whole = words.whole_words(tokenizer)
    assert whole
    assert pieces_of(tokenizer, list(whole)) == [[id] for id in whole.values()]
    tokenizer.add_tokens(["oo"])  # which cuts "good" in three
    assert not words.whole_words(tokenizer)


@pytest.mark.exhaustive
def test_a_static_model_exports_to_onnx():
    train(*STATIC, f"model.name={encoder()}", own("train", rows_of(4, 0)), "trainer.max_steps=20", "export=onnx")
    assert_example_equals_predict("run/export/onnx", inputs(), "run")


def test_probabilities_can_be_left_out():
    train("task=classification", f"model.name={encoder()}", own("train", rows_of(2, 0)), "dataset.dev_share=0")
    succeed("predict", "run=run", f"input={inputs()}", "output=short.jsonl", "probabilities=false")
    succeed("predict", "run=run", f"input={inputs()}", "output=long.jsonl")
    long = read_rows("long.jsonl")
    assert all(row.pop("probabilities") for row in long)
    assert read_rows("short.jsonl") == long


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("model.layers=3",), "has a stack of 2"),
        (("model.trim_vocabulary=true",), "WordPiece or Unigram"),
        (("model=static",), "only classifies"),
        ((*STATIC, "adapter=lora"), "no layers for adapter=lora"),
        ((*STATIC, "model.layers=1"), "no use for model.layers"),
    ],
)
def test_what_a_small_model_cannot_do_is_refused(overrides, message):
    assert message in refusal("check", *short(*overrides))
