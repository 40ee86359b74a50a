"""Tasks from outside the package, from the core alone to one with many of its own methods."""

import shutil
import sys
from pathlib import Path

import pytest

import nlpexp
from nlpexp.data.code import code_digest
from tests.support.commands import Run, read_rows, refusal, short, succeed, train, write
from tests.support.processes import ROOT

WIDE = """
from dataclasses import dataclass

from nlpexp.data.rows import Field
from nlpexp.tasks.shapes import SHARED, Review
from nlpexp.tasks.protocols import Coupled, Exportable
from preference import Preference, Scorer


class Spreading(Scorer):
    def losses(self, tokens):
        return super().losses(tokens) | {SHARED: self.outputs(tokens)}


@dataclass(kw_only=True)
class Wide(Preference, Coupled, Exportable):
    side_files = ("types",)
    adjustable = ("shift",)
    streams = True
    coupled = True
    shift: float = 0.0

    def arrange(self, splits, findings, source):
        assert source.types and self.cache_dir.name == "cache"
        self.words = source.side_paths("types")[0].read_text().split()

    def state(self):
        return super().state() | {"words": self.words}

    def load_state(self, state):
        self.words = state["words"]

    def describe(self):
        return super().describe() | {"labels": self.words}

    def build(self, backbone):
        return Spreading(backbone)

    def collate(self, examples, draws):
        batch = super().collate(examples, draws)
        batch.counts["spread"] = len(examples)
        return batch

    def couple(self, shared, examples):
        return {"spread": (shared - shared.mean(0)).square().sum()}

    def term_weights(self):
        return {"spread": 0.5}

    def decode(self, record, outputs):
        return {"margin": super().decode(record, outputs)["margin"] + self.shift}

    def review(self, records, predictions, metric):
        return [Review([row["margin"] > 0, 1], row["margin"], "", "", "") for row in predictions]
"""

SIXTH = """
from dataclasses import dataclass, replace

from nlpexp.data.formats.base import FileFormat
from nlpexp.data.rows import Row, Table
from nlpexp.data.text import read_lines
from nlpexp.tasks.protocols import Exportable
from preference import Preference


def read_versus(path, reading):
    lines = read_lines(path, reading.encoding)
    rows = [Row(dict(zip(("better", "worse"), line.split(" > "))), str(path), number) for number, line in lines]
    return Table(str(path), ["better", "worse"], rows)


VERSUS = FileFormat("versus", read_versus, lambda file: " > " in file.filled[0])


@dataclass(kw_only=True)
class Sixth(Preference, Exportable):
    fields = (replace(Preference.fields[0], formats=(VERSUS,)), Preference.fields[1])
    side_files = ("banned",)

    def arrange(self, splits, findings, source):
        banned = {word for path in source.side_paths("banned") for word in path.read_text().split()}
        splits["train"] = [pair for pair in splits["train"] if not banned & set(pair.texts[0].split())]
"""


@pytest.fixture
def own(monkeypatch):
    """Writes a module beside the example's, and gives the overrides for one of its classes."""
    shutil.copytree(ROOT / "examples/preference", "own")
    monkeypatch.syspath_prepend("own")
    write("pairs.jsonl", [{"better": f"good {n}", "worse": f"bad {n}"} for n in range(20)])
    for name in ("mine", "preference", "helper"):  # another test may have imported the example from its own folder
        monkeypatch.delitem(sys.modules, name, raising=False)
    before = set(sys.modules)

    def overrides(source, name):
        write("own/mine.py", source)
        return "--config-dir", "own/conf", "task=preference", f"task._target_=mine.{name}", "dataset.train=pairs.jsonl"

    yield overrides
    for name in {"mine", "preference", "helper"} & sys.modules.keys() - before:
        del sys.modules[name]


def test_what_the_example_lacks_is_refused(own):
    overrides = own("from preference import Preference", "Preference")
    assert "no export to format=hf" in refusal("check", *short(*overrides, "export=hf"))
    assert "no use for dataset.types" in refusal("check", *short(*overrides, "+dataset.types=pairs.jsonl"))
    succeed("check", *short(*overrides, "+dataset.types=null"))


def test_overridden_methods_and_capabilities_take_effect(own):
    overrides = (*own(WIDE, "Wide"), f"+dataset.types={write('types.txt', 'x y')}", "model.dropout=0")
    overrides += ("dataset.dev_share=0.1",)
    run = train(*overrides, "export=hf")
    assert run.report["labels"] == ["x", "y"]
    terms = run.column("terms")[0]
    assert run.column("loss")[0] == pytest.approx(terms["pairs"] + 0.5 * terms["spread"])
    divided = train(*overrides, "trainer.max_tokens=1", "run_dir=divided")
    assert divided.column("grad_norm") == pytest.approx(run.column("grad_norm"), rel=1e-3)
    assert len(read_rows("run/predictions/dev_review.jsonl")) == 2
    row = [{"better": "good", "worse": "bad"}]
    plain, shifted = nlpexp.load("run/export/hf").predict(row), nlpexp.load("run", task={"shift": 1.0}).predict(row)
    assert shifted[0]["margin"] == pytest.approx(plain[0]["margin"] + 1, abs=1e-4)
    assert "no export to format=onnx" in refusal("export", "run=run", "format=onnx")


def test_sixth_task_brings_its_own_format_and_side_file(own):
    write("a.txt", "".join(f"good {n} > bad {n}\n" for n in range(22)))
    overrides = (*own(SIXTH, "Sixth"), "dataset.train=a.txt", f"+dataset.banned={write('b.txt', '3 4')}")
    overrides += ("dataset.dev_share=0.1",)
    run = train(*overrides, "export=hf")
    assert sum(split["examples"] for split in run.report["splits"].values()) == 20
    Path("b.txt").rename("moved.txt")
    assert "already finished" in train(*overrides, "export=hf", "+dataset.banned=moved.txt").result.out
    succeed("predict", "run=run/export/hf", "input=a.txt", "format=versus", "output=out.jsonl")
    assert len(read_rows("out.jsonl")) == 22
    assert "Did you mean 'versus'" in refusal("predict", "run=run", "input=a.txt", "format=verses", "output=out.jsonl")
    assert Run("run").metrics["dev"]


@pytest.mark.parametrize("file", ["mine", "preference", "helper"])
def test_cache_key_follows_every_module_that_the_task_imports(own, file):
    own("from preference import Preference\nclass Mine(Preference):\n    def f(self):\n        import helper\n", "Mine")
    write("own/helper.py", "import numpy\n")
    from mine import Mine

    before = code_digest(Mine)
    write("own/unrelated.py", "")
    assert code_digest(Mine) == before
    write(f"own/{file}.py", Path(f"own/{file}.py").read_text() + "# edited\n")
    assert code_digest(Mine) != before
