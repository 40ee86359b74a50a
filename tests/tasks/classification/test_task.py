import json

import pytest
from sklearn import metrics

import nlpexp
from tests.support.commands import found, read_rows, refusal, short, succeed, train, write
from tests.support.tiny import tiny

LEARN = ("adapter=full", "optimizer.lr=3e-3", "trainer.max_steps=60", "trainer.eval_every=60", "model.dropout=0")


def data(rows, **splits):
    files = {name: write(f"{name}.json", part) for name, part in ({"train": rows, "dev": rows} | splits).items()}
    return (
        "task=classification",
        f"model.name={tiny('bert')}",
        "dataset=files",
        *(f"dataset.{k}={v}" for k, v in files.items()),
    )


def labelled(*labels):
    return [
        {"sentence": text, "label": label} for text, label in zip(["好", "坏", "新闻", "体育"], labels, strict=False)
    ]


@pytest.mark.parametrize("labels", [("100", "104"), (7, 3), (True, False), ("007", "=SUM(A1)")])
@pytest.mark.parametrize("head", ["linear", pytest.param("label_words", marks=pytest.mark.exhaustive)])
def test_labels_come_back_unchanged(labels, head):
    rows = train(*data(labelled(*labels)), f"task.head={head}", *LEARN).predictions("dev")
    assert json.dumps([row["label"] for row in rows]) == json.dumps(labels)
    assert all(row["confidence"] > 0.8 for row in rows)


def test_dash_is_skipped_and_counted():
    rows = labelled("entailment", "-", "neutral")
    run = train(*data(rows))
    assert run.report["labels"] == ["entailment", "neutral"]
    for split in ("train", "dev"):
        assert run.report["splits"][split]["examples"] == 2
        assert found(run.report, split, "unlabelled")[0]["places"] == [f"{split}.json:2"]


@pytest.mark.parametrize("answer", [{"label": -1}, {"label": "-1"}, {}])
def test_unlabelled_test_gets_predictions_and_no_score(answer):
    test = [{"id": 9, "sentence": "坏"} | answer, {"id": 4, "sentence": "好"} | answer]
    run = train(*data(labelled("100", "104"), test=test), "task.submission=tnews_predict.json", *LEARN)
    assert list(run.metrics) == ["dev"]
    assert read_rows("run/predictions/tnews_predict.json") == [{"id": 9, "label": "104"}, {"id": 4, "label": "100"}]
    confidence = [row["confidence"] for row in run.predictions()]
    assert run.json("predictions/test_results.json") == {"label": ["104", "100"], "confidence": confidence}
    succeed("predict", "run=run", "input=test.json", "output=again.json", "layout=clue")
    assert read_rows("again.json") == read_rows("run/predictions/tnews_predict.json")
    assert "nothing to score" in refusal("evaluate", "run=run", "input=test.json")


def test_minus_one_is_a_label_where_train_has_it():
    assert train(*data(labelled(-1, 1), test=labelled(-1)), *LEARN).metrics["test"]["accuracy"] == 1


def test_label_only_in_dev_is_named_and_missed():
    run = train(*data(labelled("a", "b"), dev=labelled("a", "b", "c", "c")), *LEARN)
    assert found(run.report, "dev", "unseen_labels")[0]["places"] == ["dev.json:3", "dev.json:4"]
    assert run.result.err.index("dev.json:3") < run.result.err.index("Training")
    assert (run.metrics["dev"]["accuracy"], run.metrics["dev"]["recall/c"]) == (0.5, 0)


def test_scores_and_confusion_are_those_of_the_predictions():
    gold = ["yes", "no", "no", "yes"]
    run = train(*data(labelled("yes", "no", "yes", "yes"), test=labelled(*gold)), *LEARN)
    guess, scores = [row["label"] for row in run.predictions()], run.metrics["test"]
    assert (scores["accuracy"], scores["f1"], scores["confusion/no/yes"]) == (0.75, 0.8, 1)
    assert scores["macro_f1"] == pytest.approx(metrics.f1_score(gold, guess, average="macro"))
    assert scores["matthews"] == pytest.approx(3**-0.5)
    assert (run.folder / "predictions/test_confusion.csv").read_text().splitlines()[1:] == ["no,1,1", "yes,0,2"]


def test_regression():
    run = train(*data(labelled(0.5, 4.25, 2, "3.0")), *LEARN, "trainer.max_steps=100")
    assert [row["label"] for row in run.predictions("dev")] == pytest.approx([0.5, 4.25, 2, 3], abs=0.2)
    assert run.metrics["dev"]["spearman"] == pytest.approx(1)
    assert run.metrics["dev"]["pearson"] > 0.99
    assert "task.head=linear" in refusal("check", *short(*data(labelled(0.5, 2)), "task.head=label_words"))


@pytest.mark.parametrize("labels", [(["a", "b"], ["b"], []), ("a;b", "b", ";")])
def test_several_labels(labels):
    run = train(*data(labelled(*labels)), "task.label_separator=;", *LEARN)
    assert [row["label"] for row in run.predictions("dev")] == [["a", "b"], ["b"], []]
    assert run.metrics["dev"]["f1"] == 1


@pytest.mark.parametrize("head", ["linear", "label_words"])
def test_pairs_depend_on_their_second_text(head):
    rows = [{"sentence1": "北京", "sentence2": second, "label": second} for second in ("好", "坏")]
    run = train(*data(rows), f"task.head={head}", *LEARN)
    predictor = nlpexp.load(run.folder)
    assert [row["label"] for row in predictor.predict([("北京", "坏"), {"text": "北京", "text_pair": "好"}])] == [
        "坏",
        "好",
    ]
    with pytest.raises(nlpexp.errors.DataError, match="second text"):
        predictor.predict(["北京"])


def test_end_of_a_long_text_is_read():
    rows = [{"text": "的" * 40 + last, "label": last} for last in ("好", "坏")]
    run = train(*data(rows), "task.max_length=16", *LEARN)
    assert run.metrics["dev"]["accuracy"] == 1
    assert found(run.report, "dev", "windowed")[0]["count"] == 2


@pytest.mark.parametrize("architecture", ["deberta-v2", "modernbert", "gpt2"])
def test_new_pooler_and_head_are_saved(architecture):
    more = ("optimizer.lr=1e-2", "trainer.max_steps=5", "task.head_start=random")
    run = train("task=classification", f"model.name={tiny(architecture)}", *more)
    assert architecture != "deberta-v2" or "backbone.model.pooler.dense.weight" in run.weights
    saved = {name: score for name, score in run.metrics["dev"].items() if "/" not in name}
    assert run.history[-1]["dev"] == pytest.approx(saved, abs=1e-4)  # confidences are rounded to that
    assert nlpexp.load(run.folder).predict(read_rows("run/dev_rows.jsonl")) == run.predictions("dev")


def test_extra_metric_from_a_local_module():
    write(
        "agreement/agreement.py",
        """
import datasets
import evaluate

class Agreement(evaluate.Metric):
    def _info(self):
        features = datasets.Features(dict.fromkeys(["predictions", "references"], datasets.Value("int64")))
        return evaluate.MetricInfo(description="", citation="", features=features)

    def _compute(self, predictions, references, scale=1):
        return {"agreed": scale * sum(a == b for a, b in zip(predictions, references))}
""",
    )
    run = train(*data(labelled("a", "b", "a")), "metrics=[{name:agreement,scale:10}]", *LEARN)
    assert run.metrics["dev"]["agreed"] == 30
    assert json.loads(succeed("evaluate", "run=run", "input=dev.json", "metrics=[agreement]").out)["agreed"] == 3
