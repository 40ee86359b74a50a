"""`nlpexp.train` and `nlpexp.sweep`, from a script and from a notebook."""

import os
import subprocess
import sys
from pathlib import Path

import datasets
import nbclient
import nbformat
import pandas as pd
import pytest
from hydra import compose, initialize

import nlpexp
from tests.support.commands import Run, train, unnamed, write
from tests.support.host import process_unchanged
from tests.support.processes import BIN, ROOT, Program
from tests.support.tiny import tiny

ROWS = [{"review": f"{'good' if n % 2 else 'bad'} day {n}", "label": "ab"[n % 2]} for n in range(12)]


def usual(*more):
    return unnamed("task=classification", *more)


def test_each_kind_of_data_gives_the_command_lines_weights_and_the_process_is_left_alone():
    file = write("a.jsonl", ROWS)
    expected = train("task=classification", "dataset=files", f"dataset.train={file}", f"dataset.test={file}")
    frame = pd.DataFrame([*ROWS, {"review": "not labelled"}])
    named = datasets.Dataset.from_list(ROWS).class_encode_column("label")
    with initialize(version_base="1.3"):  # the caller's own Hydra
        with process_unchanged():
            runs = [nlpexp.train(*usual(), train=data, test=ROWS) for data in (Path(file), frame, named, ROWS)]
        assert compose(overrides=["+a=1"]).a == 1
    for run in runs:
        assert (
            Path(run.folder, "model/weights.safetensors").read_bytes()
            == Path("run/model/weights.safetensors").read_bytes()
        )
    assert runs[2].folder == runs[3].folder  # equal rows are the same run
    assert (run.metrics, [row["loss"] for row in run.history]) == (expected.metrics, expected.column("loss"))
    labels = [row["label"] for row in expected.predictions()]
    for inputs in (file, Path(file), frame[:-1], frame["review"][:-1], named, ROWS):
        assert [row["label"] for row in run.predict(inputs)] == labels
    assert run.evaluate(named) == run.evaluate(frame) == run.metrics["test"]


@pytest.mark.parametrize(
    ("overrides", "data", "message"),
    [
        (["trainer.epoch=1"], ROWS, "trainer.epochs"),
        (["seed=1,2"], ROWS, "should be a valid integer"),
        (["--help"], ROWS, "not an override"),
        ([], ["just text"], r"train\[0\]"),
        ([], {"text": ["a"]}, "is a dict"),
        (["dataset.train=a.csv"], ROWS, "Drop one"),
        (["dataset.folds=2"], ROWS, r"nlpexp\.sweep"),
    ],
)
def test_mistakes_raise(overrides, data, message):
    with pytest.raises(nlpexp.UserError, match=message):
        nlpexp.train(*usual(*overrides), train=data)


def test_importing_is_instant():
    script = "import sys, nlpexp; print(*{'torch', 'hydra', 'pandas', 'numpy'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "\n"


@pytest.mark.exhaustive
def test_a_script_needs_no_main_guard():
    script = f"import nlpexp\nprint('once')\nprint(len(nlpexp.sweep(*{usual('seed=1,2')!r}).runs), 'runs')\n"
    with Program(sys.executable, write("script.py", script)) as program:
        said = program.finish()
    assert (said.count("once"), "2 runs" in said) == (1, True)


@pytest.mark.exhaustive
def test_the_example_notebook_in_a_real_kernel(monkeypatch):
    monkeypatch.setenv("PATH", f"{BIN}{os.pathsep}{os.environ['PATH']}")
    notebook = nbformat.read(ROOT / "examples/notebook.ipynb", 4)
    settings = ["task=classification", f"model.name={tiny()}", "trainer.max_steps=3", "model.dropout=0"]
    [cell] = [cell for cell in notebook.cells if cell.source.startswith("settings = ")]
    cell.source = f"settings = {settings!r}"
    notebook.cells.append(nbformat.v4.new_code_cell("frame.to_csv('train.csv'); held_out.to_csv('dev.csv')"))
    nbclient.NotebookClient(notebook, timeout=300, resources={"metadata": {"path": "."}}).execute()
    pages = [
        output["data"].get("text/html", "")
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if "data" in output
    ]
    for expected in ('<progress value="3" max="3">', "this run, dev", "prefix", "Sweep "):
        assert any(expected in page for page in pages), expected
    typed = train(*settings, "dataset=files", "dataset.train=train.csv", "dataset.dev=dev.csv")
    one, two = Run("runs/one"), Run("runs/two")
    assert {name: weight.tolist() for name, weight in one.weights.items()} == {
        name: weight.tolist() for name, weight in typed.weights.items()
    }
    assert two.json("environment.json")["hardware"]["processes"] == 2
    assert two.column("loss") == pytest.approx(typed.column("loss"), abs=1e-4)
