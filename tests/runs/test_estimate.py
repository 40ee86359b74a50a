"""A shown score comes from rows that trained nothing and chose nothing."""

import csv
import json
from pathlib import Path
from random import Random

import numpy as np
import pytest

import nlpexp
from nlpexp.config.plan import Plan
from nlpexp.runs.scores import dev
from nlpexp.runs.scores.estimate import _interval
from nlpexp.runs.scores.held_out import HeldOut
from nlpexp.tasks.classification import Classification
from nlpexp.training.loop import Loop
from tests.support.commands import Run, check, found, read_rows, refusal, short, succeed, train, unnamed, write
from tests.support.tiny import as_sentence_encoder, tiny

WORDS = ("the", "good", "bad", "film", "was", "and", "very", "not", "food", "it", "is", "a", "in", "to", "of", "we")


def rows(count, start=0, labels="ab", learnable=True):
    """Each text has a word of its own, by which a model could learn it by heart."""
    made = []
    for number in range(start, start + count):
        rng = Random(number)
        label = labels[number % len(labels)] if learnable else rng.choice(labels)
        name = "".join(rng.choices("cdefghijklmnopqrstuvwxyz", k=12))
        cue = f"{label * 3} " * 2 if learnable else ""
        made.append({"text": f"{cue}{name} {' '.join(rng.choices(WORDS, k=3))}", "label": label})
    return made


def data(content, name="d.jsonl"):
    return ["task=classification", "adapter=none", "task.pooling=mean", f"dataset.train={write(name, content)}"]


def said(run):
    return " ".join(run.json("summary.json")["conclusions"])


@pytest.mark.parametrize("how", [[], ["dataset.dev_share=0.4"]], ids=["cross_fitted", "drawn"])
def test_repeated_rows_with_random_labels_score_at_chance(how):
    run = train(*data(rows(60, learnable=False) * 3), "baselines=true", *how)
    assert run.metrics["estimate"]["accuracy"] < 0.75 and run.json("baselines.json")["tfidf"]["dev"]["accuracy"] < 0.75
    held = {row["id"] for row in run.predictions("dev")}
    assert held == {n % 60 + 60 * copy for n in held for copy in range(3)}


def test_small_data_trains_on_every_row_and_gets_an_estimate_with_fitted_confidences():
    run, plain = train(*data(rows(60))), train(*data(rows(60)), "dataset.dev_share=0", "run_dir=plain")
    assert list(run.report["splits"]) == ["train"] and run.report["splits"]["train"]["examples"] == 60
    assert all(weight.equal(plain.weights[name]) for name, weight in run.weights.items())
    estimate = run.metrics["estimate"]
    assert estimate["low/accuracy"] < estimate["accuracy"] <= estimate["high/accuracy"] <= 1
    assert "believe the estimate" in run.result.out and "More labels" in run.result.out
    confidences = [[row["confidence"] for row in nlpexp.load(x.folder).predict(rows(5, 100))] for x in (run, plain)]
    assert confidences[0] != confidences[1]
    assert plain.metrics == {} and "skips the estimate" in plain.result.out
    assert not (run.folder / "checkpoints/folds").exists()


def test_a_row_that_is_alone_in_its_class_counts_as_wrong_unless_the_classes_are_listed():
    names = ["good film", "bad food", "very not", "we of", "it is", "in to", "was and", "the a", "not good", "bad we"]
    content = [*rows(10), *({"text": name, "label": name} for name in names)]  # each is its label's name
    model = as_sentence_encoder(tiny())
    run = train(*data(content), model)
    listed = train(*data(content), model, f"task.classes={json.dumps(['a', 'b', *names])}", "run_dir=listed")
    right = [
        sum(row["label"] == name for row, name in zip(x.predictions("dev")[10:], names, strict=True))
        for x in (run, listed)
    ]
    assert right[0] == 0 and right[1] > 5 and run.metrics["estimate"]["accuracy"] <= 0.5
    shares = [Plan.read(x.folder).get("task.unknown_share") for x in (run, listed)]
    assert shares == [0.5, 0.03]
    assert "estimate" not in train(*data(content[10:]), model, "run_dir=one_each").metrics


@pytest.mark.exhaustive
def test_a_model_that_is_surer_than_its_brief_folds_gets_a_higher_temperature(monkeypatch):
    keys = [*data(rows(40, learnable=False)), as_sentence_encoder(tiny()), "adapter=lora", "trainer.max_steps=30"]

    def confidence(name):
        model = nlpexp.load(train(*keys, "optimizer.lr=3e-2", f"run_dir={name}").folder)
        return np.mean([row["confidence"] for row in model.predict(rows(30, 100, learnable=False))])

    carried = confidence("carried")
    monkeypatch.setattr(Classification, "carry_over", lambda *_: None)
    assert carried < confidence("as_fitted")
    assert "on rows that it trained on" in succeed("export", "run=carried", "format=hf").out


def test_a_kill_in_a_fold_changes_nothing(monkeypatch):
    overrides = [*data(rows(40)), "adapter=lora", "trainer.max_steps=6", "trainer.checkpoint_every=1"]
    overrides.append(as_sentence_encoder(tiny()))
    whole, update, calls = train(*overrides, "run_dir=whole"), Loop._update, []

    def failing(loop):
        if len(calls) == 11:
            raise MemoryError
        calls.append(update(loop))

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Loop, "_update", failing)
        train(*overrides)
    assert Path("run/checkpoints/folds/1").exists()
    resumed = train(*overrides)
    assert (resumed.model_bytes, resumed.metrics) == (whole.model_bytes, whole.metrics)


def test_word_counts_have_not_seen_the_rows_that_judge_them():
    run = train(*data(rows(80, learnable=False)))
    assert not (run.folder / "model/base/word_counts.safetensors").exists()
    assert run.metrics["estimate"]["accuracy"] < 0.75


def test_a_test_set_that_repeats_train_keeps_its_score_and_gets_another():
    known = rows(40, learnable=False)
    test = write("t.jsonl", [row | {"text": row["text"].upper()} for row in known[:30]] + rows(10, 50, learnable=False))
    run = train(*data(known), f"dataset.test={test}", "dataset.dev_share=0")
    assert run.metrics["test"] == nlpexp.load(run.folder).evaluate(Path(test))
    assert run.metrics["test_unseen"]["accuracy"] == nlpexp.load(run.folder).evaluate(read_rows(test)[30:])["accuracy"]
    assert "believe test_unseen" in said(run) and "30 of test's 40" in said(run)
    copied = train(*data(known), "dataset.dev=d.jsonl", "run_dir=copied")
    assert "estimate" not in copied.metrics and "Believe none" in said(copied)


def test_the_checkpoint_that_dev_chose_does_not_flatter_the_estimate(monkeypatch):
    predict, rng = HeldOut.predict, np.random.default_rng(0)

    def guessing(*given):
        held = predict(*given)
        held.rows = [row | {"label": "ab"[rng.integers(2)]} for row in held.rows]
        return held

    monkeypatch.setattr(dev.HeldOut, "predict", guessing)
    files = [*data(rows(8)), f"dataset.dev={write('v.jsonl', rows(40, 100))}"]
    plain = ["task.calibrated=false", "task.word_counts=false"]
    run = train(*files, *plain, "trainer.max_steps=60", "trainer.eval_every=1")
    best = max(row["dev"]["accuracy"] for row in run.history if "dev" in row)
    assert best >= 0.65 and run.metrics["estimate"]["accuracy"] < best - 0.08
    assert len(read_rows(run.folder / "predictions/estimate_review.jsonl")) == 40


def test_thresholds_are_not_tuned_on_the_rows_of_a_fold_that_they_score(monkeypatch):
    settle, decode = Classification.settle, Classification.decode

    def by_heart(task, records, outputs):
        task.known = {record.id: record.label for record in records}
        return settle(task, records, outputs)

    def cheating(task, record, outputs):
        label = getattr(task, "known", {}).get(record.id, [])
        return decode(task, record, outputs) | {"label": label, "confidence": [1.0] * len(label)}

    monkeypatch.setattr(Classification, "settle", by_heart)
    monkeypatch.setattr(Classification, "decode", cheating)
    content = [row | {"label": [row["label"], "c"][: 1 + n % 2]} for n, row in enumerate(rows(60))]
    run = train(*data(content), "dataset.folds=2", "dataset.fold=0")
    assert run.history[-1]["dev"]["f1"] == 1 and run.metrics["dev"]["f1"] == run.metrics["estimate"]["f1"] == 0
    assert train(*data(content), "run_dir=crossed").metrics["estimate"]["f1"] == 0


def test_an_interval_allows_for_copies_and_for_a_perfect_few():
    tallies = np.array([[n % 2, 1] for n in range(40)] * 4)
    low, high = _interval(0.5, "sum_of_ratios", tallies, np.arange(160))
    grouped = _interval(0.5, "sum_of_ratios", tallies, np.arange(160) % 40)
    assert (grouped[1] - grouped[0]) / (high - low) == pytest.approx(2, abs=0.2)
    assert _interval(1.0, "sum_of_ratios", np.ones((20, 2)), np.arange(20))[0] < 0.9


class TestTrainingOn:
    @pytest.mark.exhaustive
    def test_rows_of_the_parent_are_not_new(self):
        train(*data(rows(40)), "run_dir=first", "dataset.dev_share=0")
        train(*data(rows(10, 40), "e.jsonl"), "run_dir=second", "init_from=first", "dataset.dev_share=0")
        more = [*data(rows(70), "f.jsonl"), "init_from=second"]
        for number, how in enumerate([[], ["dataset.dev_share=0.5"], ["dataset.folds=2", "dataset.fold=1"]]):
            assert min(row["id"] for row in train(*more, *how, f"run_dir=r{number}").predictions("dev")) >= 50
        succeed("suspects", *short(*more, "dataset.folds=2", "run_dir=doubts"), "output=s.jsonl")
        assert {row["id"] for row in read_rows("s.jsonl")} == set(range(50, 70))
        same = [*data(rows(40)), "init_from=first"]
        assert "new to init_from" in found(check(*same), "train", "no_dev")[0]["message"]
        assert "did not train init_from" in refusal("check", *short(*same, "dataset.folds=2"))
        Path("first/trained_rows.npy").unlink()  # as in a run of release 2
        assert found(check(*same), "train", "no_dev")

    def test_labels_that_fade_are_named(self):
        old = [*data(rows(40)), f"dataset.dev={write('v.jsonl', rows(20, 100))}"]
        train(*old, "run_dir=first")
        new = [*data(rows(40, 200, "cd"), "e.jsonl"), "init_from=first", "dataset.dev_share=0"]
        faded = train(*new, "trainer.max_steps=40", "optimizer.lr=1")
        assert "of its labels has fallen: " in faded.result.out
        assert "has fallen" not in train(*old, "init_from=first", "run_dir=kept").result.out

    def test_another_scale_for_its_weights_is_refused(self):
        train("run_dir=first")
        assert "Drop adapter.alpha" in refusal("train", *short("init_from=first", "adapter.alpha=64"))


class TestTheDailyLoop:
    def test_an_edited_file_makes_a_new_run_that_is_compared_with_the_last(self):
        content = rows(40)
        content[3]["label"] = "a"
        command = unnamed(*data(content), "task.word_counts=false")
        succeed("train", *command)
        [first] = Path("runs").iterdir()
        before = Run(first).model_bytes
        write("d.jsonl", rows(50))
        result = succeed("train", *command)
        second = first.with_name(f"{first.name}-v2")
        assert "both held out" in result.out and Run(second).json("summary.json")["last_run"]["run"] == first.name
        assert Run(first).model_bytes == before != Run(second).model_bytes
        assert "already finished" in succeed("train", *command).out and len(list(Path("runs").iterdir())) == 2

        report = succeed("report", f"runs=[{first},{second}]", "output=both")
        assert "Left out" not in report.out
        tables = json.loads(Path("both/report.json").read_text())["tables"]
        assert sum(len(table["systems"]) for table in tables) == 2

    @pytest.mark.exhaustive
    def test_so_do_suspects_and_stages(self):
        command = ["suspects", *unnamed(*data(rows(20)), "dataset.folds=2"), "output=s.jsonl"]
        succeed(*command)
        write("d.jsonl", rows(24))
        succeed(*command)
        assert len(read_rows("s.jsonl")) == 24 and len(list(Path("sweeps").iterdir())) == 2

        stage = " ".join(unnamed(*data(rows(20)), "dataset.dev_share=0"))
        staged = [f"+stages.first={stage}", "init_from=stage:first", "trainer.max_steps=1", "baselines=false"]
        succeed("train", *staged)
        write("d.jsonl", rows(24))
        succeed("train", *staged)
        assert [len(list(Path().glob(f"{place}/*/metrics.json"))) for place in ("runs", "runs/stages")] == [2, 2]
        assert "already finished" in succeed("train", *staged).out

    def test_tables_have_the_text_and_the_line(self):
        content = rows(40, learnable=False)
        run = train(*data(content))
        succeed("predict", f"run={run.folder}", "input=d.jsonl", "output=p.csv")
        for file in (run.folder / "predictions/dev_errors.csv", Path("p.csv")):
            table = list(csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines()))
            assert table and all(row["text"] == content[int(row["place"].split(":")[1]) - 1]["text"] for row in table)
        tagged = (train("run_dir=tagger").folder / "predictions/test_errors.csv").read_text().splitlines()
        assert tagged[0] == "id,text,expected,found,place" and "test.txt:" in tagged[1]
