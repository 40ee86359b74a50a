"""For every task, a shown score is that of `predict` on raw input, and small data is scored under any launcher."""

import pytest

import nlpexp
from nlpexp.config.trees import flatten
from nlpexp.data.findings import Findings
from nlpexp.inference.extra_metrics import score_labelled
from tests.support.cases import CASES, first_quick
from tests.support.commands import Run, train
from tests.support.dividing import divided, settings
from tests.support.tiny import SAMPLES

ONLY_TRAIN = ("dataset.dev=null", "dataset.test=null")


@pytest.mark.parametrize("task", CASES)
def test_evaluate_scores_what_predict_gives_without_the_answers(task):
    run = train(*CASES[task].overrides())
    model = nlpexp.load(run.folder)
    file = SAMPLES / "speech/dev.tsv" if task == "speech" else run.folder / "dev_rows.jsonl"
    records = list(model.read(model.tables_of(file), Findings()))
    answers = {field.name for field in model.task.fields if field.target}
    raw = [{key: x for key, x in model.task.as_row(record).items() if key not in answers} for record in records]
    rows = model.predict(raw)
    if task == "speech":  # its rows carry the answer, as it is spelt for scoring
        rows = [row | {"reference": told["reference"]} for row, told in zip(rows, model.predict(file), strict=True)]
    scored, evaluated = score_labelled(model.task, records, rows), model.evaluate(file)
    assert scored and scored == pytest.approx({name: evaluated[name] for name in scored}, abs=1e-4)


@pytest.mark.parametrize("task", first_quick(["tagging", "speech", "knowledge"]))
def test_a_train_file_alone_gets_an_estimate(task):
    run = train(*CASES[task].overrides(*ONLY_TRAIN, "baselines=true"))
    assert list(run.report["splits"]) == ["train"] and CASES[task].score in run.metrics["estimate"]
    assert all("dev" in scores for scores in run.json("baselines.json").values())


@pytest.mark.parametrize("launcher", first_quick(["ddp2", "fsdp", "zero3"]))
def test_folds_agree_under_any_launcher(launcher):
    overrides = settings("classification", "full", "task.pooling=mean", *ONLY_TRAIN)
    expected = train(*overrides, "run_dir=alone")
    divided(launcher, *overrides)
    assert dict(flatten(Run("run").metrics)) == pytest.approx(dict(flatten(expected.metrics)), abs=2e-3)
    assert "estimate" in expected.metrics
