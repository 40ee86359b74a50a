import csv
import json
import sys
from pathlib import Path

import pytest
import yaml

import nlpexp
from tests.support.cases import first_quick
from tests.support.commands import read_rows, refusal, short, succeed, train, write
from tests.support.processes import BIN, ROOT, Program, forked
from tests.support.tiny import SAMPLES, SCRATCH

TEST_FILE = SAMPLES / "tagging/test.txt"


@pytest.fixture(scope="module")
def run():
    return train(f"run_dir={SCRATCH}/commands", "trainer.max_steps=30", "optimizer.lr=1e-2", "trainer.select=last")


def test_run_folder(run):
    assert yaml.safe_load((run.folder / "config.yaml").read_text())["trainer"]["max_steps"] == 30
    environment = run.json("environment.json")
    assert environment["versions"]["nlpexp"] == nlpexp.__version__
    assert list(environment["data"]) == ["train", "dev", "test"]
    assert [split["examples"] for split in run.report["splits"].values()] == [130, 24, 30]
    assert [row["id"] for row in run.predictions()] == list(range(30))
    assert run.json("model/nlpexp.json")["format_version"] == 1
    assert "padding-free" in (run.folder / "run.log").read_text()


def test_progress_and_closing_table(run):
    assert "30/30  loss" in run.result.err
    assert "tokens/s" in run.result.err
    assert f"{run.metrics['test']['accuracy']:.4f}" in run.result.out


def test_evaluate_predict_and_load_agree_with_the_run(run):
    shown = succeed("evaluate", f"run={run.folder}", f"input={TEST_FILE}", "output=scores.json").out
    assert json.loads(shown) == json.loads(Path("scores.json").read_text()) == run.metrics["test"]
    succeed("predict", f"run={run.folder}", f"input={TEST_FILE}", "output=new/rows.jsonl")
    assert read_rows("new/rows.jsonl") == run.predictions()
    assert nlpexp.load(run.folder).predict([row["tokens"] for row in run.predictions()]) == run.predictions()


def test_raw_text_to_csv_stays_text(run):
    succeed(
        "predict", f"run={run.folder}", "input=" + write("a.txt", '=1+1, "she" said.\nIt rained.\n'), "output=a.csv"
    )
    with Path("a.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    assert [row["text"] for row in rows] == ['\'=1+1, "she" said.', "It rained."]
    assert json.loads(rows[1]["tokens"]) == ["It", "rained", "."]


def test_saved_run_remembers_its_columns():
    path = write("a.jsonl", [{"w": ["Mira", "left"], "t": ["B-PER", "O"]}] * 3)
    train("dataset=files", f"dataset.train={path}", "dataset.columns.tokens=w", "dataset.columns.tags=t")
    other = write("b.jsonl", [{"tokens": ["Mira", "left"], "tags": ["B-PER", "O"]}] * 3)
    assert succeed("evaluate", "run=run", f"input={path}").out == succeed("evaluate", "run=run", f"input={other}").out


@pytest.mark.parametrize(("rows", "nproc"), first_quick([(7, 2), (7, 3), (1, 2)]))
def test_processes_share_the_rows_and_each_counts_once(run, rows, nproc):
    path = write("a.txt", "\n\n".join(TEST_FILE.read_text().split("\n\n")[:rows]))
    keys = (f"run={run.folder}", f"input={path}", "max_tokens=1")
    scores = forked("evaluate", *keys, f"nproc={nproc}", nproc=nproc)
    assert json.loads(scores.out) == json.loads(succeed("evaluate", *keys).out)
    assert forked("predict", *keys, f"nproc={nproc}", "output=a.jsonl", nproc=nproc).status == 0
    assert [(row["id"], row["tags"]) for row in read_rows("a.jsonl")] == [
        (r["id"], r["tags"]) for r in run.predictions()[:rows]
    ]


def test_mistakes(run):
    path = write("a.txt", "It rained.\n")
    assert "holds no saved model" in refusal("predict", "run=nowhere", f"input={path}", "output=b")
    assert "no file matches" in refusal("predict", f"run={run.folder}", "input=b.txt", "output=b")
    assert "Did you mean 'input='" in refusal("predict", f"run={run.folder}", "inptu=a.txt")
    assert "the input itself" in refusal("predict", f"run={run.folder}", f"input={path}", f"output={path}")
    assert "Did you mean 'train'" in refusal("trian")


def test_failed_prediction_keeps_the_old_output(run):
    write("out.jsonl", "before")
    path = write("a.jsonl", [{"tokens": ["a"]}, {"tokens": 7}])
    assert "a.jsonl:2" in refusal("predict", f"run={run.folder}", f"input={path}", "output=out.jsonl")
    assert Path("out.jsonl").read_text() == "before"


def test_prepare_shows_examples_and_starts_no_run():
    shown = succeed("prepare", *short()).out
    assert "train: 130 encoded examples" in shown
    assert "/B-PER" in shown
    assert not Path("run").exists()


def test_help_and_a_mistyped_key_import_no_torch():
    script = "import sys; from nlpexp.cli.main import run; "
    script += "print(run(['--help']), run(['train', 'sed=1']), run(['lm', 'inptu=a']), 'torch' in sys.modules)"
    with Program(sys.executable, "-c", script) as program:
        assert program.finish().endswith("0 2 2 False\n")


@pytest.mark.exhaustive
def test_makefile_passes_its_arguments(run):
    arguments = f"ARGS=run={run.folder} input={TEST_FILE} output={Path.cwd()}/scores.json"
    with Program("make", "-C", ROOT, f"BIN={BIN}", "-o", "install", "evaluate", arguments) as program:
        program.finish()
    assert json.loads(Path("scores.json").read_text()) == run.metrics["test"]
