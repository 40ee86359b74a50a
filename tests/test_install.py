"""The package as a stranger gets it: in a new environment, outside the checkout, with no extra."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cases import CASES
from tests.support.commands import Run
from tests.support.processes import ROOT, Program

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


@pytest.mark.parametrize("source", ["wheel", "git"])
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
