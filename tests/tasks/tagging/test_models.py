"""`check` and `train` agree on what a checkpoint can do."""

import json
from pathlib import Path

import pytest
import transformers

from tests.support.commands import check, refusal, short, train, write
from tests.support.tiny import as_sentence_encoder, tiny


def headless(architectures):
    """The folder of an encoder with no vocabulary head, whose config names these classes."""
    transformers.AutoModel.from_pretrained(tiny("electra")).save_pretrained("bare")
    transformers.AutoTokenizer.from_pretrained(tiny("electra")).save_pretrained("bare")
    config = json.loads(Path("bare/config.json").read_text())
    write("bare/config.json", json.dumps(config | {"architectures": architectures}))
    return "bare"


@pytest.mark.parametrize("architectures", [None, ["ElectraForPreTraining"]])
def test_an_encoder_whose_config_hides_that_it_has_no_vocabulary_head_gets_the_linear_one(architectures):
    run = train(f"model.name={headless(architectures)}")
    assert run.json("model/nlpexp.json")["task"]["state"]["head"] == "linear"


@pytest.mark.parametrize("task", ["tagging", "classification"])
def test_check_refuses_label_words_where_train_would(task):
    keys = short(f"task={task}", as_sentence_encoder(headless(["ElectraForMaskedLM"])), "task.head=label_words")
    assert "no trained masked-LM head" in refusal("check", *keys) == refusal("train", *keys)


def test_a_sentence_encoder_that_kept_its_vocabulary_head_may_use_it():
    assert check(as_sentence_encoder(tiny()), "task.head=label_words")["labels"]


@pytest.mark.parametrize("task", ["tagging", "classification", "notes"])
def test_a_tokenizer_with_more_tokens_than_the_model_has_rows_is_refused(task):
    (tokenizer := transformers.AutoTokenizer.from_pretrained(tiny())).add_tokens(["one-more"])
    tokenizer.save_pretrained("larger")
    keys = short(f"task={task}", "model.tokenizer_name=larger")
    assert "has embeddings for only" in refusal("check", *keys)
