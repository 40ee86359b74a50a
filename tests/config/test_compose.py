import re

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from nlpexp.config import nodes
from nlpexp.config.compose import CONF, compose, groups
from nlpexp.config.overrides import key_of, quote
from nlpexp.models.pretrained import Pretrained
from tests.support.cases import CASES
from tests.support.commands import refusal, short, succeed, train, write


def needs(group, option):
    """What else must be typed for this option to compose."""
    if group == "dataset" and option not in ("files", "hub"):
        text = (CONF / "dataset" / f"{option}.yaml").read_text()
        return [f"task={task}" for task in groups()["task"] if f"task: {task}" in text] or ["task=classification"]
    return ["model.name=x"] if option == "pretrained" else []


@pytest.mark.parametrize("group", groups())
def test_every_option_fits_its_class(group):
    default = compose([])
    changed = 0
    for option in groups()[group]:
        config = compose([*needs(group, option), f"{group}={option}"])
        nodes.validate(config)
        changed += config != default
    assert changed >= len(groups()[group]) - 1


def test_command_line_beats_data_set_beats_task_beats_defaults():
    preset = ["task=classification", "dataset=clue_ocnli"]
    assert compose(["adapter=prefix"])["optimizer"]["lr"] == 3e-2
    assert compose(["adapter=full"])["optimizer"]["lr"] == 5e-5
    config = compose([*preset, "adapter=full"])
    assert (config["trainer"]["batch_size"], config["optimizer"]["weight_decay"]) == (64, 0.01)
    assert config["model"]["name"] == "google-bert/bert-base-chinese"
    config = compose([*preset, "model=ernie_3_nano", "trainer.batch_size=3", "optimizer.lr=0.5"])
    assert (config["trainer"]["batch_size"], config["optimizer"]["lr"]) == (3, 0.5)
    assert "ernie-3.0-nano" in config["model"]["name"]


def test_default_folder_follows_what_decides_the_result():
    def folder(*overrides):
        return compose(overrides)["run_dir"]

    assert folder().startswith("runs/tagging-sample-auto-lora-s42-")
    assert folder() == folder("launcher=ddp", "trainer.max_tokens=9") != folder("optimizer.lr=0.5")


@given(st.text("语a1 =,[](){}:'#\\", max_size=8).map("d/{}.txt".format))
def test_paths_arrive_as_typed(path):
    assert OverridesParser.create().parse_override(quote(f"dataset.train={path}", sweep=False)).value() == path


def test_chinese_path_with_a_space():
    path = write("语料/训 练[1],a=b.jsonl", [{"词": [name, "left"], "tags": ["B-PER", "O"]} for name in "ABCD"])
    run = train("dataset=files", f"dataset.train={path}", "dataset.columns.tokens=词", "dataset.dev_share=0.1")
    assert sum(split["examples"] for split in run.report["splits"].values()) == 4
    assert run.report["splits"]["dev"]["findings"][0]["kind"] == "held_out"


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["trainer.epoch=3"], "Did you mean 'trainer.epochs'"),
        (["+trainer.epoch=3"], "Did you mean 'trainer.epochs'"),
        (["task=NER"], "done by task=tagging"),
        (["task=summarization"], "done by task=generation"),
        (["task=fill-mask"], "done by task=masked_lm"),
        (["adapter=lorra"], "Did you mean 'lora'"),
        (["trainer.batch_size=0"], "trainer.batch_size=0 should be greater than 0"),
        (["task.head=liner"], "'linear' or 'spans'"),
        (["task.head=linear", "task.train_label_words=true"], "no meaning with task.head=linear"),
        (["task.max_length=500"], "task.max_length must be between 4 and 128"),
        (["adapter=prompt", "task.max_length=128"], "adapter.length takes 16"),
        (["adapter.targets=[nothing]"], "finds no 'nothing' layer"),
        (["trainer.metric=wer"], "not a score of this task"),
        (["dataset=sst2"], "Add task=classification"),
        (["dataset=conll2003"], "NLPEXP_DATA is not set"),
        (["dataset=files"], "dataset.train is not set"),
        (["dataset=tagging_sample", "dataset.train=mine.txt"], "Add dataset=files"),
        (["dataset.columns.tags=9"], "has no column 9"),
        (["launcher.nproc=2"], "add launcher=ddp"),
        (["model.name=./nowhere"], "no such folder"),
        (["adapter=prefix", "export=hf"], "cannot be merged"),
        (["scheduler.warmup_ratio=2"], "less than or equal to 1"),
        (["trainer.epochs=inf"], "trainer.epochs=inf should be less than"),
        (["optimizer.lr=nan"], "optimizer.lr=nan should be a number"),
        (["seed=" + "9" * 23], "should be at most"),
        (["epochs"], "Write key=value"),
    ],
)
def test_mistakes_fail_before_weights_load(overrides, message, monkeypatch, tmp_path):
    monkeypatch.setattr(Pretrained, "load", lambda *_, **__: pytest.fail("weights were loaded"))
    assert message in refusal("train", *short(*overrides))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("task", "idle", "used"),
    [
        (
            "classification",
            ["task.threshold=0.3", "task.template={text}{mask}", "trainer.epochs=2"],
            ["task.max_length=9"],
        ),
        ("classification", ["dataset.dev_share=0.2", "+scheduler.power=3", "rates.full=0.1"], ["rates.lora=0.1"]),
        ("tagging", ["task.search_by=lm", "export.output=x", "sweep.parallel=2"], ["task.head=linear"]),
        ("tagging", ["launcher.master_port=9", "adapter.dropout=0.1"], ["launcher=ddp", "model.dropout=0"]),
        ("notes", ["task.sample_seed=1", "task.pair_scores=[0,1]"], ["task.dimensions=8"]),
        ("knowledge", ["task.gate=false"], ["task.infusion=false", "task.negatives=3"]),
        ("speech", ["task.feature_cache_gb=1"], ["task.train_convolutions=true"]),
    ],
)
def test_setting_without_effect_gets_a_warning(task, idle, used):
    said = succeed("check", *CASES[task].overrides(*used, *idle)).err
    assert sorted(re.findall(r"warning: (\S+) has no effect: ", said)) == sorted(key_of(item) for item in idle)


def test_setting_without_effect_in_own_yaml_and_on_a_saved_run():
    write("own/experiment/mine.yaml", "# @package _global_\ntask:\n  threshold: 0.3\n")
    run = train("--config-dir", "own", "task=classification", "experiment=mine")
    said = "task.threshold has no effect: the problem is single_label"
    assert said in run.result.err
    assert run.report["idle_settings"] == [said]
    assert said in succeed("evaluate", "run=run", "input=run/dev_rows.jsonl", "task.threshold=0.2").err
