"""Runs that start from other runs, and reports that compare like with like."""

import json
from pathlib import Path

import pytest

from nlpexp.config.compose import compose
from tests.support.cases import CASES
from tests.support.commands import Run, command, refusal, short, succeed, train, write
from tests.support.dividing import divided
from tests.support.tiny import tiny


def unplaced(overrides):
    return [item for item in overrides if not item.startswith("run_dir=")]


def stage(*more, name="graph"):
    return f"+stages.{name}={' '.join(unplaced(CASES['knowledge'].overrides(*more)))}"


def sweep(*keys):
    return command("train", "-m", *unplaced(short(*keys)), "hydra.sweep.dir=sweep")


def report():
    return json.loads(Path("sweep/report.json").read_text())


@pytest.mark.exhaustive
def test_sweep_shares_a_stage_among_systems_and_is_judged_after_it():
    keys = (stage(), f"model.name={tiny('bert')},stage:graph", "task.head=linear", "adapter.rank=2,4", "seed=1,2")
    first = sweep(*keys)
    assert first.status == 0, first.err
    stages = sorted(Path("sweep/stages").iterdir())
    assert [folder.name[:8] for folder in stages] == ["graph-s1", "graph-s2"]
    [table] = report()["tables"]
    assert table["metric"] == "f1" and [system["n"] for system in table["systems"]] == [2] * 4
    staged = [system["runs"] for system in table["systems"] if "stage:graph" in system["name"]]
    assert len(staged) == 2
    for names in staged:
        parents = [Path("sweep", name, "model/parent/weights.safetensors").read_bytes() for name in names]
        assert parents == [(folder / "model/weights.safetensors").read_bytes() for folder in stages]
    assert "Starting" not in sweep(*keys).err


def test_mistake_in_either_stage_is_found_before_any_training():
    for first, second in (("dataset.triples=none.txt", "seed=1"), ("seed=1", "trainer.metric=none")):
        result = sweep(stage(first), "model.name=stage:graph", second, "adapter.rank=2,4")
        assert result.status == 2 and "none" in result.err
    assert not list(Path().glob("sweep/**/history.jsonl"))


def test_jobs_of_a_failed_stage_do_not_start():
    result = sweep(
        stage("optimizer.lr=1e30", "task.new_lr=1e30", "trainer.max_steps=5"),
        "model.name=stage:graph",
        "task.head=linear",
        "adapter.rank=2,4",
    )
    assert result.status == 1 and result.err.count("Starting") == 1
    assert "has not finished" in result.err


@pytest.mark.exhaustive
def test_one_run_trains_on_from_a_chain_of_stages():
    middle = "+stages.tags=task.head=linear model.name=stage:graph adapter.rank=2 trainer.max_steps=2 baselines=false"
    keys = (stage("seed=7"), middle, "init_from=stage:tags", "trainer.max_steps=0", "run_dir=runs/last")
    succeed("train", *keys)
    graph, tags = map(Run, sorted(Path("runs/stages").iterdir()))
    assert graph.folder.name.startswith("graph-s7") and tags.folder.name.startswith("tags-s42")
    assert all(weight.equal(tags.weights[name]) for name, weight in Run("runs/last").weights.items())
    assert Run("runs/last").report["coverage"]["graph"]["total"] > 0
    succeed("train", "init_from=runs/last", "trainer.max_steps=1", "run_dir=later")


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "keys",
    [
        ("launcher=slurm", "launcher.cluster=local", "adapter.rank=2,4"),
        ("sweep.search=tpe", "sweep.trials=2", "optimizer.lr=interval(1e-4,1e-3)"),
    ],
)
def test_stage_runs_once_in_a_queue_and_in_a_search(keys):
    result = sweep(stage(), "model.name=stage:graph", "task.head=linear", *keys)
    assert result.status == 0, result.err
    assert len(list(Path("sweep/stages").iterdir())) == 1 and len(list(Path("sweep").glob("*/model/parent"))) == 2


@pytest.mark.exhaustive
def test_stage_takes_the_launcher_of_its_run():
    divided("ddp2", *short(stage(), "model.name=stage:graph", "task.head=linear"))
    [staged] = map(Run, Path("stages").iterdir())
    assert staged.json("environment.json")["hardware"]["processes"] == 2


def test_stage_that_is_not_asked_for_is_no_part_of_the_run():
    assert compose([stage()]) == compose([])
    assert "stages.graph has no effect" in succeed("check", *short(stage())).err


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (["model.name=stage:grap", "+stages.graph=task=knowledge"], "graph"),
        (["init_from=stage:a", "+stages.a=init_from=stage:a"], "starts from itself"),
        (["init_from=stage:a", "+stages.a=run_dir=there"], "run_dir"),
        (["init_from=stage:a", "+stages.a=trainer.epoch=1"], "stages.a: There is no key trainer.epoch"),
    ],
)
def test_bad_stage(keys, said):
    assert said in refusal("check", *keys)


def knowledge_sweep(*more):
    return succeed("train", "-m", *unplaced(CASES["knowledge"].overrides(*more)), "hydra.sweep.dir=sweep")


def test_losses_with_other_terms_are_not_compared():
    told = knowledge_sweep("task.knowledge=true,false", "trainer.max_steps=0")
    [table] = report()["tables"]
    assert table["metric"] == "token_loss" and "define loss differently" in told.out
    # An untrained graph layer changes nothing, so only other masks could part these.
    assert table["systems"][0]["mean"] == pytest.approx(table["systems"][1]["mean"], abs=1e-5)
    for file in Path("sweep").glob("*/summary.json"):  # as release 1 wrote it
        write(file, json.dumps({k: v for k, v in json.loads(file.read_text()).items() if k != "scores"}))
    succeed("report", "sweep=sweep")
    assert report()["tables"][0]["metric"] == "token_loss"


def test_runs_that_share_no_score_stand_apart():
    for share in (0.1, 0.3):
        train(*CASES["knowledge"].overrides(f"task.mask_share={share}", f"run_dir=sweep/{share}"))
    assert "stand apart" in succeed("report", "sweep=sweep").out
    assert [len(table["systems"]) for table in report()["tables"]] == [1, 1]


def test_search_refuses_a_score_that_its_keys_redefine():
    keys = unplaced(CASES["knowledge"].overrides("sweep.search=tpe", "task.neighbour_weight=interval(1,3)"))
    assert "trainer.metric" in refusal("train", "-m", *keys)
