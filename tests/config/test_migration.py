"""Constructors state today's defaults, and stored settings get those of their own time."""

import inspect
import json
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path

import pytest
import yaml
from hydra.utils import get_object

import nlpexp
from nlpexp.config import migration, nodes
from nlpexp.config.compose import compose
from nlpexp.config.defaults import shipped_classes
from nlpexp.config.migration import IMPLIED, KEY, VERSION, migrated, version_of
from nlpexp.data.sources import Files
from nlpexp.models.adapters import LoRA, Prefix
from tests.support.commands import train
from tests.support.processes import ROOT

CONF = ROOT / "conf"
# These give a class other values on purpose, and another file of their group has its defaults.
PRESETS = {"adapter/plugin", *(f"scheduler/{file.stem}" for file in CONF.glob("scheduler/*") if file.stem != "linear")}


def shipped_nodes():
    """Each node of conf/ that names its class."""
    for file in sorted(CONF.rglob("*.yaml")):
        name, content = file.relative_to(CONF).with_suffix("").as_posix(), yaml.safe_load(file.read_text())
        for key, node in {"": content, **content}.items():
            if isinstance(node, dict) and "_target_" in node and name not in PRESETS:
                yield pytest.param(node, id=f"{name} {key}".strip())


def defaults_of(target):
    found = {key: parameter.default for key, parameter in inspect.signature(target).parameters.items()}
    if is_dataclass(target):
        found |= {field.name: field.default_factory() for field in fields(target) if callable(field.default_factory)}
    return {key: list(x) if isinstance(x, tuple) else x for key, x in found.items() if x is not inspect.Parameter.empty}


@pytest.mark.parametrize("node", list(shipped_nodes()))
def test_constructors_defaults_are_those_of_its_file(node):
    defaults = defaults_of(get_object(node["_target_"]))
    stated = {key: value for key, value in node.items() if key in defaults and not str(value).startswith("${")}
    stated.pop("candidates", None)  # a table, which only conf/ holds
    assert {key: defaults[key] for key in stated} == stated


def test_todays_configs_and_saved_models_carry_todays_version():
    assert version_of(compose([])) == version_of(train().json("model/nlpexp.json")) == VERSION
    assert version_of({}) == version_of({KEY: None}) == 1
    assert sorted(IMPLIED) == list(range(1, VERSION))


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in IMPLIED for name in IMPLIED[version]])
def test_implied_values_are_valid_for_a_shipped_class(version, name):
    classes = {base.__name__: base for path in shipped_classes().values() for base in get_object(path).__mro__}
    problems = nodes.argument_problems(classes[name], IMPLIED[version][name], "")
    assert [problem for problem in problems if not problem.endswith("is not set.")] == []


def test_only_old_settings_gain_keys_and_only_those_that_they_lack():
    stored = {"length": 5}
    assert migrated(stored, Prefix, 1) == {"length": 5, "key_gain": 1.0}
    assert migrated(stored, Prefix, VERSION) == migrated(stored, LoRA, 1) == stored == {"length": 5}


def test_subclass_follows_its_bases_but_a_namesake_does_not():
    @dataclass
    class Mine(Prefix):
        pass

    assert migrated({}, Mine, 1) == IMPLIED[1]["Prefix"]
    assert migrated({}, Files, 1) == IMPLIED[1]["Source"]
    assert migrated({}, type("Prefix", (), {}), 1) == migrated({}, len, 1) == {}


def test_oldest_meaning_wins_over_several_versions(monkeypatch):
    monkeypatch.setattr(migration, "VERSION", 3)
    monkeypatch.setattr(migration, "IMPLIED", {1: {"LoRA": {"rank": 1}}, 2: {"LoRA": {"rank": 2, "alpha": 2}}})
    assert [migrated({}, LoRA, version) for version in (1, 2, 3)] == [
        {"rank": 1, "alpha": 2},
        {"rank": 2, "alpha": 2},
        {},
    ]


def test_config_without_a_key_is_built_by_its_version():
    config = compose(["adapter=prefix", "~adapter.key_gain"])
    assert nodes.build(config, "adapter").key_gain == Prefix().key_gain != 1
    del config[KEY]
    assert nodes.build(config, "adapter").key_gain == 1


def test_saved_model_without_a_key_is_opened_by_its_version():
    manifest = train("adapter=prefix").json("model/nlpexp.json")
    del manifest["adapter"]["settings"]["key_gain"]
    for version, gain in ((VERSION, Prefix().key_gain), (1, 1)):
        Path("run/model/nlpexp.json").write_text(json.dumps(manifest | {KEY: version}))
        assert nlpexp.load("run").saved.adapter.key_gain == gain
