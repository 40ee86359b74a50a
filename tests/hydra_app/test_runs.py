"""One run, with the habits of Hydra's users."""

import os
import re
from datetime import datetime
from pathlib import Path

import pytest
import yaml

from tests.support.commands import Run, check, read_rows, refusal, short, succeed, train, unnamed, write
from tests.support.processes import train_py
from tests.support.spy import spy


def shown(*arguments):
    return yaml.safe_load(succeed("train", *arguments).out)


def loaded(path):
    return yaml.safe_load(Path(path).read_text())


@pytest.mark.also_from_wheel
def test_folder_record_directory_variables_callbacks_and_verbosity():
    write("data/a.conll", "Mira B-PER\nleft O\n\nOslo B-LOC\n")
    keys = ["hydra.run.dir=out/${now:%Y}/${seed}", "hydra.job.chdir=true", "+hydra.job.env_set.SPIED=yes", spy()]
    keys += ["dataset=files", "dataset.train=data/a.conll", "dataset.dev=${hydra:runtime.cwd}/data/a.conll"]
    keys += ["+notes=${oc.env:SPIED} ${hydra:job.name} ${hydra:runtime.output_dir}", "hydra.verbose=true"]
    said = succeed("train", *unnamed(*keys)).err
    run = Run(f"out/{datetime.now().year}/42")
    assert read_rows("seen.jsonl") == [
        {"event": "run"},
        {"event": "job", "cwd": str(run.folder), "variable": "yes"},
        {"event": "COMPLETED", "value": str(run.metrics["dev"]["f1"])},
    ]
    assert loaded(run.folder / "config.yaml")["notes"] == f"yes train {run.folder}"
    assert "Config: {" in said and "SPIED" not in os.environ
    assert "trainer.max_steps=2" in loaded(run.folder / ".hydra/overrides.yaml")
    assert loaded(run.folder / ".hydra/hydra.yaml")["hydra"]["runtime"]["output_dir"] == str(run.folder)
    assert "already finished" in succeed("train", *unnamed(*keys)).out
    assert "holds another run" in refusal("train", *unnamed(*keys, "trainer.max_steps=3"))
    assert "trainer.max_steps=2" in loaded(run.folder / ".hydra/overrides.yaml")
    assert read_rows("seen.jsonl")[-1]["event"] == "FAILED"


@pytest.mark.parametrize("more", [(), ("optimizer.lr=0.02", "adapter.layers=null")])
def test_a_run_can_be_repeated_from_either_config_and_hydras_log_hears_it(more):
    first = train("adapter=prefix", "hydra/job_logging=default", *more)
    assert "Training" in Path("run/train.log").read_text()
    for folder in ("run/.hydra", "run"):
        again = shown("--config-path", folder, "--config-name", "config", "run_dir=again", "--cfg", "job")
        assert again == loaded(first.folder / "config.yaml") | {"run_dir": "again"}


def test_a_refused_run_leaves_nothing_and_no_ones_record_is_replaced():
    assert "Error executing" not in refusal("train", *short("run_dir=a/b", "dataset=files", "dataset.train=none.txt"))
    assert not Path("a").exists()
    write("run/.hydra/config.yaml", "mine")
    assert "did not write" in refusal("train", *short())
    assert Path("run/.hydra/config.yaml").read_text() == "mine"


@pytest.mark.also_from_wheel
def test_showing_the_config():
    assert shown("--cfg", "job", "--package", "trainer.clip") == 1
    assert succeed("train", "-c", "job", "-p", "optimizer").out.startswith("# @package optimizer\n")
    assert shown("--cfg", "job", "+notes=${seed}")["notes"] == "${seed}"
    assert shown("--cfg", "job", "+notes=${seed}", "--resolve")["notes"] == 42
    assert list(shown("--cfg", "hydra")) == ["hydra"]
    both = shown("--cfg", "all", "--resolve", "run_dir=here")
    assert (both["hydra"]["run"]["dir"], both["optimizer"]["lr"]) == ("here", shown("--cfg", "job")["optimizer"]["lr"])
    assert "dataset: classification_sample" in succeed("train", "task=classification", "--info", "defaults-tree").out
    assert not list(Path().iterdir())


@pytest.mark.also_from_wheel
@pytest.mark.parametrize("flag", ["--config-dir", "--config-path"])
def test_a_primary_config_of_ones_own(flag):
    write("mine/study.yaml", "defaults: [train, _self_, {override adapter: big}]\nwidth: 16\ntrainer: {epochs: 7}\n")
    write("mine/adapter/big.yaml", "defaults: [lora, _self_]\nrank: ${width}\n")
    config = shown(flag, "mine", "--config-name", "study", "--cfg", "job")
    assert (config["adapter"]["rank"], config["trainer"]["epochs"]) == (16, 7)
    assert "epochs" not in config["trainer"]["derive"]
    succeed("train", flag, "mine", "-cn", "study", *short())
    assert "Did you mean 'study'" in refusal("check", flag, "mine", "-cn", "studdy")


def test_help_lists_the_groups_and_the_main_keys():
    with train_py("--help") as program:
        said = program.finish()
    assert "adapter=adalora|" in said and "optimizer.lr" in said


@pytest.mark.also_from_wheel
def test_shell_completion(monkeypatch):
    assert "complete -o nospace" in succeed("-sc", "install=bash").out
    for line, expected in (
        ("nlpexp train adapter=pr", "adapter=prefix"),
        ("python train.py trainer.ep", "trainer.epochs="),
    ):
        monkeypatch.setenv("COMP_LINE", line)
        assert expected in succeed("-sc", "query=bash").out.split()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("seed=1,2", "add -m"),
        ("adapter=lora,prefix", "add -m"),
        ("+hydra.sweeper.params.seed=1,2", "Add -m"),
        ("hydra.job.chdr=true", "Did you mean 'hydra.job.chdir'"),
        ("+hydra.job.retries=2", "no key hydra.job.retries"),
        ("hydra.job.num=3", "Hydra's own"),
        ("hydra/launcher=ray", "plugin installed"),
        ("hydra.run.dir=other", "two folders"),
        ("+trainr.epochs=1", "Did you mean 'trainer'"),
        ("+hydra.callbacks.a._target_=no.Such", "Hydra cannot run this"),
        ("optimizer._target_=torch.optim.LBFGS", "cannot be the optimizer"),
        ("optimizer._target_=torch.optim.Adafactor optimizer.betas=[0.9,0.999]", "does not take optimizer.betas"),
        ("scheduler._target_=torch.optim.lr_scheduler.StepLR", "step_size"),
        ("scheduler._target_=torch.optim.lr_scheduler.ReduceLROnPlateau", "cannot be the scheduler"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(overrides, message):
    assert message in refusal("train", *short(*overrides.split()))


def test_keys_that_do_nothing_are_named():
    assert "nlpexp's is optimizer.lr" in check("+lr=0.5")["idle_settings"][0]
    assert check("+lr=0.5", "optimizer.lr=${lr}")["idle_settings"] == []
    assert "hydra.sweep.subdir has no effect" in succeed("check", *short("hydra.sweep.subdir=x")).err


def test_any_optimizer_and_scheduler():
    steps = ["trainer.max_steps=4", "optimizer.lr=0.01"]
    halved = ["scheduler._target_=torch.optim.lr_scheduler.StepLR", "+scheduler.step_size=2", "+scheduler.gamma=0.5"]
    run = train(*steps, *halved, "optimizer._target_=torch.optim.Adafactor", "+optimizer._partial_=true")
    assert run.column("lr") == [0.01, 0.01, 0.005, 0.005]
    ours = train(*steps, "run_dir=ours")
    theirs = train(*steps, "optimizer._target_=torch.optim.AdamW", "run_dir=theirs")
    assert theirs.column("loss") == pytest.approx(ours.column("loss"), abs=1e-4)
    assert not re.search("has no effect", theirs.result.err)


def test_commands_on_a_run_read_values_and_files_of_arguments_as_train_does():
    train("task=classification")
    write("a,b.txt", "What a day\n")
    write("keys.txt", "# mine\nrun=run\ninput='a,b.txt'\ntask.abstain_below=.99\n")
    succeed("predict", "@keys.txt", "output=out.jsonl")
    assert read_rows("out.jsonl")[0]["label"] is None
