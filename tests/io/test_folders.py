"""In a run, an export or a sweep, only what nlpexp wrote is replaced or deleted."""

import json
import os
import random
import resource
import signal
import stat
from pathlib import Path

import pytest
import transformers

import nlpexp
from nlpexp.io import names
from nlpexp.io.owned import RECORD, OwnFolder
from tests.support.cases import CASES
from tests.support.commands import Run, command, refusal, short, succeed, train, write
from tests.support.processes import Signal, forked
from tests.support.stored import unpack
from tests.support.tiny import tiny


def one_job(folder):
    overrides = short(f"hydra.sweep.dir={folder}", "seed=choice(1)")
    return "train", "-m", *(item for item in overrides if item != "run_dir=run")


def plant(*paths):
    """Returns a check that they are all unchanged."""
    for path in paths:
        write(path, f"precious {path}")
    return lambda: [path for path in paths if Path(path).read_text() != f"precious {path}"] == []


@pytest.mark.exhaustive
def test_export_again_keeps_the_users_files_and_drops_its_own_old_ones(runs):
    intact = plant("out/.git/HEAD")
    succeed("export", "run=run", "format=hf", "output=out")
    also = plant("out/README.md", "out/notes/config.json", "out/notes_head.safetensors")
    assert "out/notes_head.safetensors, which it did not write" in refusal(
        "export", "run=notes", "format=hf", "output=out"
    )
    assert nlpexp.load("out").task.name == "classification"
    Path("out/notes_head.safetensors").rename("out/mine.safetensors")
    succeed("export", "run=notes", "format=hf", "output=out")
    assert Path("out/templates.json").exists()
    succeed("export", "run=run", "format=hf", "output=out")
    assert not Path("out/templates.json").exists()
    assert nlpexp.load("out").predict(["Fine."])
    Path("out/mine.safetensors").rename("out/notes_head.safetensors")
    assert intact()
    assert also()


def test_export_replaces_neither_its_base_model_nor_a_run(runs):
    succeed("export", "run=run", "format=hf", "output=out")
    train("task=classification", "model.name=out", "run_dir=second")
    before = Path("out/model.safetensors").read_bytes()
    assert "the input itself" in refusal("export", "run=second", "format=hf", "output=out")
    assert Path("out/model.safetensors").read_bytes() == before
    for output in ("run", "run/model", ".", "d.tsv"):
        assert "holds other files" in refusal("export", "run=run", "format=hf", f"output={output}")
    assert "holds other files" in refusal("check", *short("export=hf", "export.output=notes"))


def test_export_that_was_killed_while_it_moved_its_files_can_be_repeated(runs):
    export = ("export", "run=run", "format=hf", "output=out")
    succeed(*export)
    assert forked(*export, before=Signal("partial/nlpexp.json", 5)).status == -signal.SIGKILL
    succeed(*export)
    assert nlpexp.load("out").predict(["Fine."])
    assert not list(Path("out").glob(".*.partial"))


def test_run_in_the_users_folder_keeps_what_is_there():
    intact = plant("run/checkpoints/best-model.pt", "run/checkpoints/.mine.partial", "run/predictions/mine.csv")
    train("trainer.checkpoint_every=1", "trainer.max_steps=4")
    also = plant("run/checkpoints/step-000003/notes.txt", "run/checkpoints/step-000009/mine.pt", "run/model/notes.txt")
    Path("run/metrics.json").unlink()
    assert "damaged" not in train("trainer.checkpoint_every=1", "trainer.max_steps=4").result.err
    assert intact()
    assert also()


@pytest.mark.parametrize(
    "name", ["summary.json", ".lock", "run.log", "history.jsonl", "predictions/dev.jsonl", "checkpoints/start.json"]
)
def test_clash_is_refused_by_name_before_anything_is_written(name):
    intact = plant(f"run/{name}")
    assert f"run/{name}, which it did not write" in refusal("train", *short())
    assert [path for path in Path("run").rglob("*") if path.is_file()] == [Path("run", name)]
    assert intact()


def test_sweep_and_report_refuse_a_clash(runs):
    intact = plant("paper/report.tex", "run/report.md", "other/seed-1/summary.json")
    assert "paper/report.tex" in refusal(*one_job("paper"))
    assert "other/seed-1/summary.json" in refusal(*one_job("other"))
    assert "run/report.md" in refusal("report", "sweep=run")
    assert not Path("paper/seed-1").exists()
    assert not Path("run/report.json").exists()
    assert intact()


def test_release_1_folders_are_ours_but_not_what_was_added_to_them():
    unpack()
    intact = plant("exports/hf/.git/HEAD", "exports/hf/notes.txt", "sweep/mine.tex", "runs/notes/predictions/mine.csv")
    succeed("export", "run=runs/topics-dora", "format=hf", "output=exports/hf")
    succeed("report", "sweep=sweep")
    assert "own files of" in refusal("check", *short(), "output=runs/notes/summary.json")
    assert intact()
    for folder in [*Path("runs").iterdir(), *Path("sweep").glob("adapter-*"), Path("exports/onnx")]:
        found = {path for path in folder.rglob("*") if path.is_file()}
        assert found - OwnFolder(folder).files() <= {Path("runs/notes/predictions/mine.csv")}


def test_record_cannot_reach_outside_its_folder(runs):
    intact = plant("mine/a.txt")
    succeed("export", "run=run", "format=hf", "output=out")
    Path("out/link").symlink_to("../mine")
    listed = [*json.loads(Path("out", RECORD).read_text()), "../mine/a.txt", "link/a.txt", f"{Path.cwd()}/mine/a.txt"]
    write(f"out/{RECORD}", json.dumps(listed))
    succeed("export", "run=run", "format=hf", "output=out")
    assert intact()


def test_weights_follow_the_umask():
    before = os.umask(0o027)
    try:
        train("export=hf")
    finally:
        os.umask(before)
    weights = list(Path("run").rglob("*.safetensors"))
    assert {path.parts[1] for path in weights} == {"model", "checkpoints", "export"}
    assert {stat.S_IMODE(path.stat().st_mode) for path in weights} == {0o640}


def _room_for_all_but_the_tokenizer():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


def test_full_disk_while_the_tokenizer_is_saved():
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny())
    tokenizer.add_tokens(["x" * 100_000], special_tokens=True)  # which makes it the run's largest file
    tokenizer.save_pretrained("large")
    settings = ("adapter.targets=[query]", "dataset.limit=8", "model.tokenizer_name=large", "task.head=linear")
    succeed("check", *short(*settings))  # which fills the cache
    result = forked("train", *short(*settings), before=_room_for_all_but_the_tokenizer)
    assert (result.status, "Traceback" in result.err) == (2, False), result.err
    assert "run/model cannot be written" in result.err
    assert "Resuming from" in train(*settings).result.err


FOLDERS = [".", "run", "run/model", "run/model/base", "run/checkpoints", "run/checkpoints/step-000001", "notes"]
FOLDERS += ["run/predictions", "new", "new/checkpoints", "new/predictions", "out", "out/.git", "sweep", "sweep/seed-1"]
HARMLESS = ["notes.txt", "best-mine.pt", "step-mine", ".mine.partial", "o.jsonl.partial", ".o.jsonl.partial", "a b.csv"]
CLASHING = sorted({Path(name).name for name in (*names.RUN, *names.SWEEP, *names.EXPORT) if "*" not in name})


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(2, 8))])
def test_foreign_files_in_and_around_every_command_are_unchanged(seed, runs):
    """Even seeds plant no clash, so that every command must succeed."""
    rng, planted = random.Random(seed), {}
    classifier = CASES["classification"].overrides("dataset=files", "dataset.train=d.tsv")
    write("n.csv", "title\nRye loaf\n")
    commands = [
        ("check", *classifier, "output=checked.json"),
        ("prepare", *classifier),
        ("train", *classifier, "run_dir=new", "trainer.checkpoint_every=1", "trainer.max_steps=4", "export=hf"),
        ("train", *CASES["classification"].overrides("dataset.limit=8")),  # scores and saves `run` again
        one_job("sweep"),
        ("report", "sweep=notes"),
        ("evaluate", "run=run", "input=d.tsv", "output=run/scores.json"),
        ("predict", "run=notes", "input=n.csv", "output=o.jsonl"),
        *[("export", "run=run", "format=hf", "output=out")] * 2,
    ]
    Path("run/metrics.json").unlink()
    succeed(*commands[-1])
    for arguments in commands:
        for _ in range(25):
            name = rng.choice([*CLASHING, "o.npy", "o.ids.json"] if seed % 2 and rng.random() < 0.1 else HARMLESS)
            path = Path(rng.choice(FOLDERS), name)
            is_ours = any(path in OwnFolder(folder).files() for folder in path.parents)
            if not path.exists() and not is_ours and (seed % 2 or path.parent.exists()):
                planted[path] = rng.randbytes(8).hex()
                write(path, planted[path])
        result = command(*arguments)
        assert result.status in ((0, 2) if seed % 2 else (0,)), result.err
        assert {path: Path(path).read_text() for path in planted} == planted, arguments
    assert len(planted) > 40
    assert seed % 2 or Run("new").weights
