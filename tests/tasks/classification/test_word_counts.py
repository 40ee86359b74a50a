"""Word counts join a model that knows less than they do."""

from pathlib import Path

import numpy as np
import pytest

import nlpexp
from nlpexp.tasks.classification.labels import LabelSpace
from nlpexp.tasks.classification.records import Text
from nlpexp.tasks.classification.word_counts import FILE, fit_weight
from tests.support.commands import refusal, train, write
from tests.support.examples import assert_example_equals_predict

LABELS = {
    "accuracy": lambda n: f"class{n % 3}",
    "f1": lambda n: [f"class{n % 3}", f"side{n % 2}"],
    "spearman": lambda n: n % 3 + 0.5,
}


def data(label):
    rows = [{"text": f"row {n} is key{n % 3} and flag{n % 2}", "label": label(n)} for n in range(180)]
    files = (
        f"dataset.{name}={write(f'{name}.jsonl', rows[60 * n :][:60])}"
        for n, name in enumerate(("train", "dev", "test"))
    )
    return "task=classification", *files, "task.head_start=random"


@pytest.mark.parametrize("metric", LABELS)
def test_they_lift_a_model_that_knows_nothing_and_are_saved_with_it(metric):
    run = train(*data(LABELS[metric]), "export=hf")
    alone = train(*data(LABELS[metric]), "task.word_counts=false", "run_dir=alone")
    assert run.metrics["test"][metric] > 0.9 > alone.metrics["test"][metric]
    assert not Path("alone/model/base", FILE).exists() and "not in the model" in run.result.err
    assert not [file for file in Path("run/export").rglob("*.*") if b"flag1" in file.read_bytes()]
    assert_example_equals_predict("run/export/hf", "test.jsonl", "run")
    for folder in ("run", "run/export/hf"):
        assert nlpexp.load(folder).evaluate("test.jsonl")[metric] == pytest.approx(
            run.metrics["test"][metric], abs=0.02
        )
    Path("run/model/base", FILE).write_text("x")
    assert "missing or damaged" in refusal("evaluate", "run=run", "input=test.jsonl")


def test_counts_that_know_nothing_more_stay_out():
    space, rng, joined = LabelSpace("single_label", ["a", "b", "c"]), np.random.default_rng(0), 0
    records = [Text(id=n, place="", labelled=True, text="", pair=None, label="abc"[n % 3]) for n in range(60)]
    truth = np.eye(3, dtype=bool)[np.arange(60) % 3]
    for _ in range(40):
        logits, scores = 2 * truth + rng.normal(size=(60, 3)), rng.normal(size=(60, 3))
        joined += bool(fit_weight(logits, scores, truth, records, space))
    assert joined <= 1
    assert fit_weight(rng.normal(size=(60, 3)), 1.0 * truth, truth, records, space) > 0
