import csv

import numpy as np
import pytest
from scipy.special import expit, softmax

import nlpexp
from nlpexp.tasks.classification import confidence
from tests.support.commands import read_rows, refusal, short, succeed, train, write


@pytest.mark.parametrize("exclusive", [True, False])
def test_the_temperature_undoes_overconfidence(exclusive):
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(4000, 5))
    truth = rng.multinomial(1, softmax(logits, 1)) == 1 if exclusive else rng.random(logits.shape) < expit(logits)
    assert confidence.fit_temperature(3 * logits, truth, exclusive=exclusive) == pytest.approx(3, rel=0.05)


def test_a_small_dev_without_an_error_gives_no_certainty():
    truth = np.eye(2, dtype=bool).repeat(4, 0)
    assert softmax(np.array([1, 0]) / confidence.fit_temperature(1.0 * truth, truth, exclusive=True))[
        0
    ] == pytest.approx(0.95, abs=1e-3)


def test_scores_of_confidences():
    scores = confidence.score_confidences([0.9, 0.9, 0.5, 0.5], [True, True, True, False], 0.6)
    assert scores["calibration_error"] == pytest.approx(0.05)
    assert (scores["coverage"], scores["answered_accuracy"]) == (0.5, 1)
    assert (scores["accuracy_at_coverage/0.5"], scores["accuracy_at_coverage/1"]) == (1, 0.75)


def test_thresholds_lie_between_the_classes():
    truth = np.arange(60)[:, None] < [30, 25, 2]
    chances = np.where(truth, [0.3, 0.9, 0.3], [0.1, 0.7, 0.1])
    assert confidence.fit_thresholds(chances, truth)[:2] == [0.2, 0.8]
    assert confidence.fit_thresholds(chances[:5], truth[:5]) == [0.5] * 3


def test_abstention_errors_and_calibration_of_a_run():
    run, plain = (train("task=classification", f"task.calibrated={on}", f"run_dir={on}") for on in (True, False))

    def nll(some):
        gold = [row["expected"] for row in read_rows(some.folder / "predictions/dev_review.jsonl")]
        return -sum(
            np.log(row["probabilities"][g] + 1e-5) for row, g in zip(some.predictions("dev"), gold, strict=True)
        )

    assert nll(run) < nll(plain) and run.metrics["dev"]["accuracy"] == plain.metrics["dev"]["accuracy"]

    errors = list(csv.DictReader((run.folder / "predictions/test_errors.csv").read_text().splitlines()))
    assert len(errors) == round(20 * (1 - run.metrics["test"]["accuracy"])) > 0
    assert (given := [float(row["confidence"]) for row in errors]) == sorted(given, reverse=True)
    told = (run.folder / "predictions/test_mistakes.txt").read_text()
    assert f"{errors[0]['gold']} taken for {errors[0]['prediction']}" in told and errors[0]["text"] in told

    limit, source = (
        float(np.median([row["confidence"] for row in run.predictions()])),
        "sample://classification/test.tsv",
    )
    succeed("predict", "run=True", f"input={source}", "output=p.jsonl", f"task.abstain_below={limit}")
    for row, before in zip(read_rows("p.jsonl"), run.predictions(), strict=True):
        assert (row["label"], row["guess"]) == (
            None if before["confidence"] < limit else before["label"],
            before["label"],
        )
    scores = train("task=classification", f"task.abstain_below={limit}").metrics["test"]
    assert (scores["coverage"], scores["accuracy"]) == (0.5, run.metrics["test"]["accuracy"])
    assert "Accuracy at coverage" in (
        succeed("report", "sweep=run") and (run.folder.parent / "run/report.md").read_text()
    )


def test_tuned_thresholds_are_saved_and_can_be_overruled():
    rows = [
        {"text": f"{'good' if n % 3 else 'bad'} {n}", "label": ["a"] * (n % 2) + ["b"] * bool(n % 3)} for n in range(80)
    ]
    data = [f"dataset.train={write('t.jsonl', rows[:20])}", f"dataset.dev={write('d.jsonl', rows[20:])}"]
    run = train("task=classification", "dataset=files", *data, "task.head_start=random")
    best = max(row["dev"]["f1"] for row in run.history if "dev" in row)
    assert run.metrics["dev"]["f1"] == pytest.approx(best) == nlpexp.load("run").evaluate(rows[20:])["f1"]
    assert nlpexp.load("run", task={"threshold": 0.5}).evaluate(rows[20:])["f1"] < best


@pytest.mark.exhaustive
def test_class_weights_move_the_answer_and_not_with_the_division():
    rows = [{"text": "good", "label": "体育" if n % 4 else "b"} for n in range(16)]
    data = ["task=classification", "dataset=files", f"dataset.train={write('d.jsonl', rows)}", "model.dropout=0"]
    for weights, share in (("null", 0.25), ("balanced", 0.5), ("{b:9}", 0.75), ("{体育:0.5,b:1}", 0.4)):
        folder = train(*data, f"task.class_weights={weights}", "optimizer.lr=0", f"run_dir={share}").folder
        assert nlpexp.load(folder).predict(["good"])[0]["probabilities"]["b"] == pytest.approx(share, abs=0.01)
    data += ["task.class_weights=balanced", "task.head_start=random", "trainer.batch_size=6"]
    whole, divided = train(*data), train(*data, "trainer.max_tokens=1", "run_dir=divided")
    assert divided.column("loss") == pytest.approx(whole.column("loss"), abs=1e-5)
    assert "not a label" in refusal("check", *short(*data, "task.class_weights={c:2}"))
    assert "should be balanced" in refusal("check", *short(*data, "task.class_weights=even"))


def test_a_floor_lowers_the_confidence_of_what_is_far_from_every_class():
    rng = np.random.default_rng(0)
    truth = np.eye(20, dtype=bool)[rng.integers(20, size=500)]
    temperature, floor = confidence.fit_floor(rng.normal(size=truth.shape) + 8 * truth, truth, 1.0, 0.03)
    near = 8.0 * truth[0]
    sure, far = (softmax(confidence.with_floor(logits / temperature, floor)).max() for logits in (near, near - 8))
    assert sure > 0.95 and far < 0.5
