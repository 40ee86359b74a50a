"""Labels by name when a classifier is trained on, and very many labels."""

import csv
from pathlib import Path

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import matthews_corrcoef

import nlpexp
from nlpexp.models.pretrained import Pretrained
from nlpexp.tasks.classification.labels import MANY_CLASSES, TOP_CLASSES
from nlpexp.tasks.classification.scoring import score_single
from tests.support.commands import read_rows, train, write
from tests.support.tiny import tiny


def data(*labels):
    path = write("a.jsonl", [{"text": f"text {n}", "label": label} for n, label in enumerate(labels)])
    return "task=classification", "dataset=files", f"dataset.train={path}", f"dataset.dev={path}"


@pytest.mark.parametrize("labels", [("b", "c", "d"), ("c", "A"), ("a", "b", "c", "aa")])
@pytest.mark.exhaustive
def test_exported_head_keeps_its_rows_by_name(labels):
    learning = ("trainer.max_steps=60", "optimizer.lr=1e-2", "model.dropout=0", "trainer.select=last")
    assert train(*data("a", "b", "c"), *learning, "export=hf").metrics["dev"]["accuracy"] == 1
    run = train(*data(*labels), "model.name=run/export/hf", "trainer.max_steps=0", "run_dir=next", "export=hf")
    kept = sorted(label for label in labels if label.lower() in ("a", "b", "c"))
    assert f"matched by label. Kept: {', '.join(kept)}." in run.result.err
    for folder in ("next", "next/export/hf"):
        found = nlpexp.load(folder).predict([f"text {'abc'.index(label.lower())}" for label in kept])
        assert [row["label"] for row in found] == kept


@pytest.mark.parametrize(
    ("new", "rows", "note"),
    [
        (["1", "0"], [1, 0], "Kept: 1, 0."),
        (["no", "yes"], [None, None], "New and untrained: no, yes. Dropped: LABEL_0, LABEL_1."),
    ],
)
def test_unnamed_rows_go_with_numbers_only(new, rows, note):
    (old := transformers.AutoModelForTokenClassification.from_pretrained(tiny("bert"))).save_pretrained("old")
    pretrained = Pretrained(name="old")
    model, _ = pretrained.load("token_classifier", id2label=dict(enumerate(new)))
    matches = (model.classifier.weight[:, None] == old.classifier.weight).all(-1)
    assert [int(row.nonzero()) if row.any() else None for row in matches] == rows
    assert pretrained.head_note.endswith(note)
    assert model(torch.tensor([[5, 6]])).logits.shape == (1, 2, 2)


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abd")), min_size=1))
def test_matthews_is_scikit_learns(pairs):
    gold, predicted = zip(*pairs, strict=True)
    assert score_single(gold, predicted, None)["matthews"] == pytest.approx(matthews_corrcoef(gold, predicted))


def test_many_classes_keep_the_top_probabilities_and_a_sparse_confusion():
    run = train(*data(*(f"c{n}" for n in range(MANY_CLASSES + 1))), "trainer.metric=macro_f1")
    row = run.predictions("dev")[0]
    assert len(row["probabilities"]) == TOP_CLASSES
    assert next(iter(row["probabilities"].items())) == (row["label"], row["confidence"])
    header, *cells = csv.reader(Path("run/predictions/dev_confusion.csv").read_text().splitlines())
    assert header == ["true", "predicted", "count"]
    assert sum(int(count) for *_, count in cells) == len(cells) == MANY_CLASSES + 1
    assert read_rows("run/predictions/dev_review.jsonl") == []
