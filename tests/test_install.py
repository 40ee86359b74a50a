"""The package as a stranger gets it: in a new environment, outside the checkout, with no extra."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cases import CASES
from tests.support.commands import Run
from tests.support.processes import ROOT, Program, free_port

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not (ROOT / ".git").exists() or not shutil.which("git"), reason="needs a git checkout"),
]


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "-q", *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    home = tmp_path_factory.mktemp("environment")
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    pip(home / "bin/python", "install", "--no-compile", "-c", ROOT / "constraints.txt", "torch")
    yield home / "bin"
    shutil.rmtree(home)


@pytest.mark.parametrize("source", ["git", "wheel"])
def test_every_task_trains_and_a_missing_extra_is_named(source, programs):
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip(sys.executable, "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
        [package] = Path("dist").glob("*.whl")
    pip(programs / "python", "uninstall", "-qy", "nlpexp")
    pip(programs / "python", "install", "--no-compile", "-c", ROOT / "constraints.txt", package)

    def nlpexp(*arguments, status=0):
        with Program(programs / "nlpexp", *arguments, PYTHONPATH="", PYTHONDONTWRITEBYTECODE="") as program:
            return program.finish(status)

    for task, case in CASES.items():
        nlpexp("train", *case.overrides(f"run_dir={task}"))
        assert Run(task).metrics["dev"]
    nlpexp("report", "sweep=tagging")
    assert 'pip install "nlpexp[serve]"' in nlpexp("serve", "runs=[tagging]", status=2)
    assert 'pip install "nlpexp[onnx]"' in nlpexp("export", "run=tagging", "format=onnx", status=2)
    assert list(programs.parent.glob("lib/*/site-packages/nlpexp/serving/page.html"))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_tutorial(programs):
    """With the real model. It comes last, since it installs extras."""
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
    [wheel] = Path("dist").glob("*.whl")
    pip(programs / "python", "uninstall", "-qy", "nlpexp")
    pip(programs / "python", "install", "--no-compile", "-c", ROOT / "constraints.txt", f"{wheel}[onnx,serve]")
    variables = {"PATH": f"{programs}{os.pathsep}{os.defpath}", "PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}
    page, shown = (ROOT / "docs/tutorial.md").read_text().replace("8000", str(free_port())), ""
    for kind, block in re.findall(r"```(sh|text)\n(.*?)```", page, re.DOTALL):
        if kind == "sh":
            with Program("bash", "-ec", block, **variables) as program:
                assert program.process.wait(1200) == 0, program.text
                shown = program.text
            assert "Warning" not in shown
        for line in block.splitlines() if kind == "text" else ():  # all that does not depend on the scores
            if line.startswith(
                ("ticket,", "Data:", "Columns:", "warning:", "Plan:", "Training", "Run folder", "Wrote")
            ):
                assert " ".join(line.removesuffix("…").split()) in " ".join(shown.split())
    assert '"label":"delivery"' in shown
    [table] = json.loads(Path("sweeps/tickets/report.json").read_text())["tables"]
    assert [(own["label"], own["n"]) for own in table["systems"]] == [("Frozen", 3), ("LoRA", 3)]
    assert {test["verdict"] for own in table["baselines"] for test in own["comparisons"]} == {"better"}
