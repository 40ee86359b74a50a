"""Sweeps as Hydra's users write them, and with other people's plugins."""

import json
from pathlib import Path

import pytest
import yaml

from tests.support import commands
from tests.support.commands import Run, read_rows, refusal, succeed, unnamed, write
from tests.support.spy import spy

STUDY = """# @package _global_
hydra:
  mode: MULTIRUN
  sweep:
    dir: s
    subdir: ${hydra:runtime.choices.adapter}/${hydra.job.num}
  sweeper:
    params:
      adapter: prefix,prompt
      seed: 7,8
"""


def systems(folder="s"):
    return json.loads(Path(folder, "report.json").read_text())["tables"][0]["systems"]


@pytest.mark.also_from_wheel
def test_a_sweep_in_yaml_with_callbacks_and_its_own_folders():
    write("mine/experiment/study.yaml", STUDY)
    arguments = ["train", "-cd", "mine", *unnamed("experiment=study", "seed=1", "hydra.job.chdir=true", spy())]
    succeed(*arguments)
    assert [system["runs"] for system in systems()] == [["prefix/0"], ["prompt/1"]]
    seen = read_rows("seen.jsonl")
    assert [row["event"] for row in seen] == ["multirun", *["job", "COMPLETED"] * 2, "end"]
    assert (seen[3]["cwd"], seen[4]["value"]) == (str((run := Run("s/prompt/1")).folder), str(run.metrics["dev"]["f1"]))
    assert "adapter=prompt" in yaml.safe_load(Path("s/prompt/1/.hydra/overrides.yaml").read_text())
    assert succeed(*arguments).err.count("already finished") == 2


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        ("-m adapter=glob(pr*) adapter.length=3", 2),
        ("-m optimizer=glob(*,exclude=sgd)", 2),
        ("hydra.mode=MULTIRUN seed=1,2,3", 3),
        ("-m +hydra.sweeper.params.optimizer.lr=0.1,0.2 seed=range(3)", 6),
    ],
)
def test_ways_to_list_jobs(overrides, count):
    configs = list(yaml.safe_load_all(succeed("train", *overrides.split(), "--cfg", "job").out))
    assert len({config["run_dir"] for config in configs}) == count


def test_folders_that_clash_or_lead_outside_are_refused():
    assert "to two jobs" in refusal("train", "-m", "seed=1,2", "hydra.sweep.subdir=same")
    assert "not inside" in refusal("train", "-m", "seed=1,2", "hydra.sweep.subdir=../${seed}")


@pytest.mark.parametrize(
    ("plugins", "names"),
    [
        ("hydra/launcher=joblib hydra.launcher.n_jobs=2", ["seed-1", "seed-2"]),
        ("hydra/sweeper=basic", ["seed-1", "seed-2"]),
        ("hydra/sweeper=basic hydra/launcher=basic", ["0", "1"]),
        pytest.param("hydra/launcher=submitit_local", ["seed-1", "seed-2"], marks=pytest.mark.exhaustive),
        pytest.param("hydra/sweeper=basic hydra/launcher=joblib", ["0", "1"], marks=pytest.mark.exhaustive),
    ],
)
@pytest.mark.exhaustive
def test_other_peoples_plugins_run_the_jobs_and_get_their_dev_scores(plugins, names):
    if "submitit" not in plugins:
        plugins += f" {spy()}"
    succeed("train", "-m", *unnamed("seed=1,2", "hydra.sweep.dir=s", *plugins.split()))
    assert systems()[0]["runs"] == names
    assert all(Path("s", name, ".hydra/config.yaml").exists() for name in names)
    if "submitit" not in plugins:
        returned = sorted(row["value"] for row in read_rows("seen.jsonl") if row["event"] == "COMPLETED")
        assert returned == sorted(str(Run(f"s/{name}").metrics["dev"]["f1"]) for name in names)


def test_under_another_launcher_a_failure_is_told_and_the_rest_go_on():
    done = commands.command(
        "train", "-m", *unnamed("optimizer.lr=1e30,1e-3", "hydra.sweep.dir=s", "hydra/launcher=basic")
    )
    assert (done.status, "1 of the jobs failed" in done.err, "Traceback" in done.err) == (1, True, False)
    assert len(systems()) == 1
