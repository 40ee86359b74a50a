"""nlpexp inside someone else's program."""

import graphlib
import sys
from pathlib import Path

import grimp
import pytest

import nlpexp
from nlpexp.config.stored import resolve
from nlpexp.data import code
from nlpexp.inference.export.checked import export
from nlpexp.inference.export.request import Export
from nlpexp.launch.inference import Evaluate, Predict
from nlpexp.launch.training import train
from nlpexp.studies.application import run_sweep
from nlpexp.studies.sweep import Sweep
from tests.support.cases import CASES
from tests.support.commands import Run, read_rows, unnamed
from tests.support.host import process_unchanged
from tests.support.processes import Program


@pytest.mark.parametrize("task", CASES)
def test_calls_give_results_print_nothing_and_leave_the_process_as_it_was(task, capfd):
    spec = resolve(CASES[task].overrides("trainer.max_steps=1", "dataset.limit=4"))
    capfd.readouterr()
    with process_unchanged():
        outcome = train(spec)
        rows = nlpexp.load("run").predict(read_rows("run/dev_rows.jsonl")[:2])
        export(Path("run"), Export(format="hf"))
    assert (outcome.folder, outcome.metrics, len(rows)) == (Path("run"), Run("run").metrics, 2)
    assert capfd.readouterr().out == ""


def test_sweep_predict_and_evaluate_from_python(capfd):
    overrides = unnamed("seed=1,2", "hydra.sweep.dir=s")
    with process_unchanged():
        study = run_sweep(Sweep(overrides))
        on_file = {"run": "s/seed-1", "input": "s/seed-1/dev_rows.jsonl"}
        scores, count = Evaluate(**on_file).start(), Predict(**on_file, output="out.jsonl").start()
    assert (study.failures, study.report["tables"][0]["systems"][0]["n"]) == ([], 2)
    assert scores == Run("s/seed-1").metrics["dev"]
    assert count == len(read_rows("out.jsonl")) > 0
    assert capfd.readouterr().out == ""


IMPORTS = """
import importlib, os, pkgutil, random
import numpy, torch, transformers
import rich.style  # it draws a random number, whoever imports it

def state():
    seeds = random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    return os.environ["PATH"], seeds, transformers.logging.get_verbosity()

before = state()
import nlpexp
names = [module.name for module in pkgutil.walk_packages(nlpexp.__path__, "nlpexp.") if "__main__" not in module.name]
for name in names:
    importlib.import_module(name)
    assert state() == before, name
from nlpexp.training.engines.zero_process import using_deepspeed
with using_deepspeed(torch.device("cpu")):
    assert state() != before
assert state() == before and "nlpexp.training.engines.zero" in names
"""


def test_importing_any_module_leaves_the_process_as_it_was():
    with Program(sys.executable, "-c", IMPORTS) as program:
        program.finish()


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("nlpexp", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules - {"nlpexp"}}
    assert "nlpexp.inference.saved" in graphlib.TopologicalSorter(imports).static_order()


def test_cache_key_holds_every_module_of_the_package(monkeypatch, tmp_path):
    monkeypatch.setattr(code, "PACKAGE", tmp_path)
    (file := tmp_path / "any/new/module.py").parent.mkdir(parents=True)
    digests = set()
    for text in ("a = 1", "a = 2"):
        file.write_text(text)
        digests.add(code.package_digest.__wrapped__())
    assert len(digests) == 2
