"""A checkpoint that was trained elsewhere, as `run=`."""

import pytest
import torch
import transformers

import nlpexp
from tests.support.commands import refusal, write
from tests.support.tiny import tiny


def checkpoint(kind, labels):
    torch.manual_seed(0)
    auto = getattr(transformers, f"AutoModelFor{kind}Classification")
    model = auto.from_pretrained(tiny("bert"), id2label=dict(enumerate(labels))).eval()
    torch.nn.init.normal_(model.classifier.weight)
    for part in (model, tokenizer := transformers.AutoTokenizer.from_pretrained(tiny("bert"))):
        part.save_pretrained("made")
    return lambda *texts: model(**tokenizer(*texts, return_tensors="pt")).logits[0].detach().softmax(-1)


def test_classifier_takes_texts_and_pairs_and_other_names():
    plain, inputs = checkpoint("Sequence", ["NO", "YES"]), [["the parcel"], ["the parcel", "is late"], ["late"]]
    rows = nlpexp.load("made").predict([own[0] if len(own) == 1 else own for own in inputs])
    for row, texts in zip(rows, inputs, strict=True):
        assert row["label"] == ["NO", "YES"][plain(*texts).argmax()]
        assert row["confidence"] == pytest.approx(float(plain(*texts).max()), abs=1e-3)
    labelled = [{"text": "late", "label": int(plain("late").argmax())}]
    assert nlpexp.load("made", task={"classes": [0, 1]}).evaluate(labelled)["accuracy"] == 1


def test_tagger_keeps_each_tag_with_its_row():
    labels, words = ["I-X", "B-X", "O"], ["a", "the", "in"]
    chances = checkpoint("Token", labels)(" ".join(words))[1:-1]
    [row] = nlpexp.load("made", task={"decoding": "argmax"}).predict([words])
    assert [tag == "O" for tag in row["tags"]] == (chances.argmax(1) == 2).tolist()
    assert all(own["confidence"] >= float(chances.max(1).values.min()) - 1e-3 for own in row["entities"])


def test_model_without_a_trained_head_is_refused():
    assert "Train it first" in refusal(
        "predict", f"run={tiny('bert')}", f"input={write('a.txt', 'a')}", "output=b.jsonl"
    )
