"""A stored run keeps its own defaults."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml

from nlpexp.config.defaults import Defaults, shipped_classes
from nlpexp.config.stored import resolve
from nlpexp.studies.sweep import Sweep
from tests.support.commands import Run, refusal, short, succeed, train, write
from tests.support.processes import ROOT, Program
from tests.support.stored import unpack

UNNAMED = "runs/classification-train-bert-0-lora-s42-15fc7f8e"
SCRIPT = """
import io, json, sys
from contextlib import redirect_stderr, redirect_stdout
import nlpexp
from nlpexp.cli.main import run

results = {"predictions": nlpexp.load("runs/topics-dora").predict(["A fine match."])}
for name, arguments in json.loads(sys.argv[1]).items():
    with redirect_stdout(text := io.StringIO()), redirect_stderr(text):
        results[name] = run(arguments), text.getvalue()
json.dump(results, open("results.json", "w"))
"""


def edit(file, old, new):
    text = Path(file).read_text()
    assert old in text
    Path(file).write_text(text.replace(old, new))


def later_release():
    """A copy of nlpexp with a new key, three changed defaults and two moved classes."""
    for folder in ("nlpexp", "conf"):
        shutil.copytree(ROOT / folder, f"later/{folder}")
    edit("later/conf/train.yaml", "  clip:", "  novelty: 2\n  clip:")
    edit("later/nlpexp/training/settings.py", "    clip:", "    novelty: int = 0\n    clip:")
    edit("later/conf/train.yaml", "lora: 1.0e-3", "lora: 7.0e-3")
    edit("later/conf/task/tagging.yaml", "lora: 2.0e-3", "lora: 7.0e-3")
    edit("later/conf/scheduler/linear.yaml", "warmup_ratio: 0.1", "warmup_ratio: 0.3")
    Path("later/nlpexp/tasks/classification").rename("later/nlpexp/tasks/sorting")
    for file in [*Path("later/nlpexp/tasks/sorting").rglob("*.py"), Path("later/conf/task/classification.yaml")]:
        file.write_text(file.read_text().replace("tasks.classification", "tasks.sorting"))
    Path("later/nlpexp/launch/local.py").rename("later/nlpexp/launch/here.py")
    edit("later/conf/launcher/local.yaml", "launch.local", "launch.here")


def config(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.exhaustive
def test_after_a_new_key_a_changed_default_and_a_moved_class():
    index = unpack()
    unnamed, killed, sweep = index["saved"][UNNAMED]["command"], index["killed"]["command"], index["sweep"]["command"]
    todays = ["train", *(item for item in short() if item != "run_dir=run")]
    folder = succeed(*todays).out.split("Run folder: ")[1].strip()
    later_release()
    commands = {
        "unnamed": unnamed,
        "todays": todays,
        "typed a default": [*killed, "optimizer.lr=7e-3"],
        "typed the new key": [*killed, "trainer.novelty=2"],
        "left one out": [item for item in killed if item != "model.dropout=0"],
        "killed": [*killed, "model.fast_paths=true"],
        "sweep": [item.replace("seed=1,2", "seed=1,2,3").replace("lora,prefix", "lora") for item in sweep],
        "afresh": [*unnamed, "keep_defaults=false"],
        "afresh again": unnamed,
    }
    with Program(
        sys.executable, "-c", SCRIPT, json.dumps(commands), PYTHONPATH=str(Path("later").resolve())
    ) as program:
        program.finish()
    results = json.loads(Path("results.json").read_text())
    assert results.pop("predictions")[0]["label"]
    said = {name: text for name, (_, text) in results.items()}
    assert [name for name, (status, _) in results.items() if status] == list(commands)[2:5], said

    for name, place in (("unnamed", UNNAMED), ("todays", folder)):
        assert "already finished" in said[name]
        [line] = [line for line in said[name].splitlines() if "defaults" in line]
        assert f"{place} keeps the defaults" in line
        assert "today 0.007" in line
        assert line.endswith("For today's, add keep_defaults=false.")

    assert "another run: optimizer.lr was 0.002 and is now 0.007. Undo" in said["typed a default"]
    assert "another run: trainer.novelty was None and is now 2. Undo" in said["typed the new key"]
    assert "another run: model.dropout was 0 and is now None. Undo" in said["left one out"]
    assert "For today's, set another run_dir." in said["killed"]
    assert "Resuming from" in said["killed"]
    assert Run("runs/killed").column("loss") == pytest.approx(index["killed"]["losses"], abs=2e-3)

    assert said["sweep"].count("keeps the defaults") == said["sweep"].count("Starting") == 1
    assert config("sweep/seed-3")["optimizer"] == config("sweep/adapter-lora_seed-1")["optimizer"]
    systems = json.loads(Path("sweep/report.json").read_text())["tables"][0]["systems"]
    assert [(system["name"], system["n"]) for system in systems] == [("adapter=lora", 3), ("adapter=prefix", 2)]

    fresh = said["afresh"].split("Run folder: ")[1].strip()
    assert (config(fresh)["optimizer"]["lr"], config(fresh)["trainer"]["novelty"]) == (7e-3, 2)
    assert f"Run folder: {fresh}" in said["afresh again"]
    assert "defaults" not in said["afresh"] + said["afresh again"]


def with_old_defaults(folder, name, old, new):
    """Make a run look as if its release had had another default."""
    files = json.loads(Path(folder, "defaults.json").read_text())
    assert old in files[name]
    write(f"{folder}/defaults.json", json.dumps(files | {name: files[name].replace(old, new)}))


def test_users_own_yaml_counts_as_typed():
    write("own/experiment/mine.yaml", "# @package _global_\ntrainer:\n  clip: 2\n")
    mine = ("--config-dir", "own", "experiment=mine")
    train(*mine)
    with_old_defaults("run", "train.yaml", "seed: 42", "seed: 42  # as ever")
    assert "already finished" in train(*mine).result.out
    edit("own/experiment/mine.yaml", "2", "3")
    assert "trainer.clip was 2 and is now 3" in refusal("train", *short(*mine))


def test_run_that_typed_an_old_default_is_not_taken_for_another_commands(stored):
    command = stored["saved"][UNNAMED]["command"][1:]
    with_clip = Defaults(
        Defaults.today().files | {"train.yaml": Defaults.today().files["train.yaml"].replace("clip: 1.0", "clip: 5")}
    )
    write("runs/other/config.yaml", "seed: 1")
    write("runs/other/defaults.json", json.dumps(with_clip.files))
    typed = resolve([*command, "seed=1", "trainer.clip=5"])
    write(typed.folder / "config.yaml", yaml.safe_dump(typed.config))
    write(typed.folder / "defaults.json", json.dumps(typed.defaults.files))
    assert resolve([*command, "seed=1"]).config["trainer"]["clip"] == 1


def test_option_that_an_old_sweep_never_knew_extends_it(stored):
    for job in Path("sweep").glob("adapter-*"):
        files = dict(Defaults.of_run(job).files)
        del files["adapter/ia3.yaml"]
        write(job / "defaults.json", json.dumps(files))
    overrides = [item.replace("lora,prefix", "lora,ia3") for item in stored["sweep"]["command"][2:]]
    jobs = Sweep(overrides).grid()
    assert [job.name for job in jobs] == [f"adapter-{name}_seed-{n}" for name in ("lora", "ia3") for n in (1, 2)]
    assert not any("adapter/ia3.yaml" in job.spec.defaults.files for job in jobs)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("adapter/lora.yaml", "rank: 8", "rank: {_target_: os.mkdir, path: ran}"),
        ("adapter/lora.yaml", "rank: 8", "rank: {_target_: nlpexp.launch.base.os.mkdir, path: ran}"),
        ("logger/none.yaml", "nlpexp.training.observers.base.Observer", "os.mkdir\npath: ran"),
        ("train.yaml", "seed: 42", "seed: [42"),
    ],
)
def test_copy_of_the_defaults_runs_no_code_and_may_be_damaged(name, old, new):
    train()
    with_old_defaults("run", name, old, new)
    assert "already finished" in train().result.out
    assert not Path("ran").exists()


def test_copy_of_the_defaults_writes_no_file():
    write("run/defaults.json", json.dumps({"../escaped.yaml": ""}))
    assert Defaults.of_run(Path("run")) is None


def test_shipped_classes_can_be_told_apart_by_name(stored):
    for defaults in (Defaults.today(), Defaults.of_run(Path("runs/killed"))):
        lines = [line for text in defaults.files.values() for line in text.splitlines() if "_target_" in line]
        paths = {line.split()[-1] for line in lines}
        names = {path.rpartition(".")[2] for path in paths}
        assert len(names) == len(paths)
        assert names <= shipped_classes().keys()
