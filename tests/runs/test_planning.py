"""The plan as a table, with no model loaded; and then in a run."""

import json
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest

from nlpexp.config.compose import compose
from nlpexp.config.nodes import build
from nlpexp.config.plan import Decision, Plan
from nlpexp.config.stored import resolve
from nlpexp.runs.planning import WATCHED, Spare, Workload, plan_dev, plan_training, planned_settings
from nlpexp.runs.preparation.steps import prepare
from tests.support.cases import CASES
from tests.support.commands import Run, check, refusal, short, succeed, train, write
from tests.support.tiny import tiny


def planned(rows, *overrides, dev=200, **more):
    config = compose(["task=classification", "dataset=files", *overrides])
    work = Workload(examples=rows, tokens=10 * rows, dev_rows=dev, dev_tokens=10 * dev, **more)
    usual = build(config, "trainer")
    plan = Plan().extended(plan_training(usual, build(config, "scheduler"), config["optimizer"]["lr"], work))
    return plan, planned_settings(usual, plan)


@pytest.mark.parametrize(
    ("rows", "overrides", "work", "updates", "batch_size", "eval_every"),
    [
        (20, [], {}, 100, 4, 20),
        (20, [], {"coupled": True}, 100, 16, 20),
        (300, [], {}, 114, 8, 23),
        (5000, [], {}, 939, 16, 313),
        (5000, [], {"length_factor": 5 / 3}, 1565, 16, 313),
        (5000, ["trainer.epochs=3"], {"length_factor": 5 / 3}, 939, 16, 313),
        (20, ["trainer.batch_size=10"], {}, 100, 10, 20),
        (20, ["trainer.eval_every=7"], {}, 100, 4, 7),
        (20, ["trainer.epochs=3"], {}, 6, 16, 2),
        (20, ["trainer.max_steps=9"], {}, 9, 16, 2),
        (20, ["trainer.max_steps=200"], {}, 200, 16, 40),
        (20, ["trainer.max_steps=200", "trainer.patience=2"], {}, 200, 16, 2),
        (20, ["trainer.derive=[]"], {}, 6, 16, 2),
    ],
)
def test_what_the_user_leaves_open_follows_the_data(rows, overrides, work, updates, batch_size, eval_every):
    plan, settings = planned(rows, *overrides, **work)
    assert (settings.updates(rows), settings.batch_size, settings.eval_every) == (updates, batch_size, eval_every)
    assert not any(override.partition("=")[0] in plan for override in overrides)


@pytest.mark.parametrize(
    ("rows", "overrides", "work", "key", "value"),
    [
        (20, [], {"dev": 0}, "trainer.select", "last"),
        (20, [], {"dev": 49}, "trainer.select", "last"),
        (20, [], {"dev": 50}, "trainer.select", "best"),
        (20, [], {"dev_is_fold": True}, "trainer.select", "last"),
        (20, ["trainer.select=best"], {"dev": 5}, "trainer.select", None),
        (20, ["trainer.patience=1"], {"dev": 5}, "trainer.select", None),
        (20, [], {"dev": 5000}, WATCHED, 1000),
        (50_000, [], {"dev": 5000}, WATCHED, 5000),
        (20, [], {"dev": 5000, "pooled": True}, WATCHED, None),
        (20, ["trainer.epochs=3"], {"dev": 5000}, WATCHED, None),
        (20, [], {}, "optimizer.lr", 1e-3),
        (20, [], {"rate_factor": 2}, "optimizer.lr", 2e-3),
        (20, ["optimizer.lr=0.1"], {"rate_factor": 2}, "optimizer.lr", None),
        (20, [], {}, "scheduler.warmup_steps", 10),
        (20, ["scheduler.warmup_steps=3"], {}, "scheduler.warmup_steps", None),
    ],
)
def test_each_other_decision(rows, overrides, work, key, value):
    assert planned(rows, *overrides, **work)[0].get(key) == value


def test_the_length_leaves_room_for_the_adapter():
    def length(*more):
        return prepare(resolve(short("task=classification", *more))).plan.get("task.max_length")

    overrides = ["+model.config_overrides.max_position_embeddings=130"]
    assert length(*overrides) - 16 == length(*overrides, "adapter=prompt") < 128
    assert length("task.max_length=30") is None


@pytest.mark.parametrize(
    ("rows", "least", "folds", "share"),
    [(194, 20, None, 0), (200, 20, None, 0.1), (30, None, None, 0.1), (30, 20, 4, 0.25)],
)
def test_dev_is_drawn_where_train_can_spare_it(rows, least, folds, share):
    source = SimpleNamespace(dev_share=0.1, least_dev=least, folds=folds, cross_fit_below=2000)
    assert [decision.value for decision in plan_dev(source, Spare(rows=rows, distinct_rows=rows))] == [share]


def test_an_earlier_decision_stands():
    plan = Plan().extended([Decision("a", 1, "first")]).extended([Decision("a", 2, "later"), Decision("b", 3, "new")])
    assert (plan.get("a"), plan.get("b")) == (1, 3)


def test_a_preset_is_only_the_usual_length_and_a_users_file_is_explicit():
    assert "epochs" in compose(["task=classification", "dataset=clue_tnews"])["trainer"]["derive"]
    write("own/experiment/mine.yaml", "# @package _global_\ntrainer:\n  epochs: 3\n")
    assert "epochs" not in compose(["experiment=mine"], ["own"])["trainer"]["derive"]


@pytest.mark.parametrize("case", CASES)
def test_check_prints_every_decision_and_no_setting_of_the_task_changes(case):
    overrides = CASES[case].overrides()
    prepared = prepare(resolve(overrides))
    assert asdict(prepared.task) == asdict(resolve(overrides).build("task"))
    shown = succeed("check", *overrides).out
    assert "model.name" in prepared.plan
    for decision in prepared.plan.decisions:
        assert decision.key in shown and decision.reason and decision.value != "auto"


def rows(count):
    return [{"text": f"{'good' if n % 2 else 'bad'} {n}", "label": "ab"[n % 2]} for n in range(count)]


def test_fifty_rows_all_train_and_the_run_says_so():
    data = ["task=classification", "dataset=files", f"dataset.train={write('d.jsonl', rows(50))}"]
    result = succeed("train", *data, f"model.name={tiny()}", "trainer.least_updates=12", "run_dir=run", "export=hf")
    run = Run("run")
    assert list(run.report["splits"]) == ["train"] and list(run.metrics) == ["dev", "estimate"]
    assert len(run.column("loss")) == Plan.read(Path("run")).get("trainer.max_steps") == 12
    assert "12 updates of 16" in result.err and "believe the estimate" in result.out
    assert check(*data, "dataset.dev_share=0.1")["splits"]["dev"]["examples"] == 5


def test_the_final_score_is_of_all_dev_rows(monkeypatch):
    monkeypatch.setattr("nlpexp.runs.planning.LEAST_WATCHED", 10)
    data = [f"dataset.train={write('t.jsonl', rows(8))}", f"dataset.dev={write('d.jsonl', rows(90))}"]
    more = [f"model.name={tiny()}", "trainer.least_updates=10", "run_dir=run"]
    succeed("train", "task=classification", "dataset=files", *data, *more)
    run = Run("run")
    curve = [row for row in run.history if "dev" in row]
    assert [row["step"] for row in curve] == [0, 2, 4, 6, 8, 10]
    assert Plan.read(Path("run")).get(WATCHED) == 10 and len(run.predictions("dev")) == 90


@pytest.mark.exhaustive
def test_a_resumed_run_follows_its_stored_plan_under_other_rules(monkeypatch):
    data = ["task=classification", "dataset=files", f"dataset.train={write('d.jsonl', rows(20))}"]
    command = ["train", *data, f"model.name={tiny()}", "trainer.least_updates=15", "trainer.checkpoint_every=10"]
    succeed(*command, "run_dir=run")
    losses, plan = Run("run").column("loss"), Path("run/plan.json").read_text()
    assert all(entry.keys() == {"key", "value", "reason"} for entry in json.loads(plan))
    for name in ("metrics.json", "checkpoints/step-000015/state.json"):
        Path("run", name).unlink()
    monkeypatch.setattr("nlpexp.runs.planning.LEAST_BATCH", 16)
    assert "step-000010" in succeed(*command, "run_dir=run").err
    assert Run("run").column("loss") == losses and Path("run/plan.json").read_text() == plan
    succeed(*command, "run_dir=afresh")
    assert Run("afresh").column("loss") != losses


def test_a_damaged_plan_is_named():
    train()
    write("run/plan.json", "[1]")
    assert "plan.json is damaged" in refusal("train", *short())
