"""The package as a stranger gets it: in a new environment, outside the checkout, with no extra."""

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

pytestmark = pytest.mark.download


def pip(python, *arguments):
    subprocess.run([python, "-m", "pip", "-q", *map(str, arguments)], check=True, env=os.environ | {"PYTHONPATH": ""})


def install(programs, package):
    pip(programs / "python", "install", "--no-compile", "-c", ROOT / "constraints.txt", package)


def new_environment(home):
    """Its folder of programs, and that of its packages."""
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    return home / "bin", next(home.glob("lib/*/site-packages"))


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """The packages that nlpexp needs without any extra. They take minutes to install, so the tests share them."""
    home = tmp_path_factory.mktemp("dependencies")
    programs, packages = new_environment(home)
    for package in ("torch", ROOT):
        install(programs, package)
    pip(programs / "python", "uninstall", "-y", "nlpexp")
    yield packages
    shutil.rmtree(home)


@pytest.fixture
def programs(dependencies, tmp_path_factory):
    """Of this test's own environment, which sees the shared packages and installs nothing among them."""
    home = tmp_path_factory.mktemp("environment")
    programs, packages = new_environment(home)
    (packages / "dependencies.pth").write_text(f"import site; site.addsitedir({str(dependencies)!r})\n")
    yield programs
    shutil.rmtree(home)


def repository_of_the_working_tree():
    """pip installs a repository's last commit, and the checkout's lacks whatever is being worked on."""
    git = ["git", "-C", "source", "-c", "user.name=tests", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    Path("source").mkdir()
    for command in (["init", "-q"], [f"--work-tree={ROOT}", "add", "--all"], ["commit", "-qm", "The working tree"]):
        subprocess.run([*git, *command], check=True)
    return Path("source").resolve()


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_from_git_every_task_trains_and_a_missing_extra_is_named(programs):
    install(programs, f"git+{repository_of_the_working_tree().as_uri()}")

    def nlpexp(*arguments, status=0):
        with Program(programs / "nlpexp", *arguments, PYTHONPATH="", PYTHONDONTWRITEBYTECODE="") as program:
            return program.finish(status)

    for task, case in CASES.items():
        nlpexp("train", *case.overrides(f"run_dir={task}"))
        assert Run(task).metrics["dev"]
    nlpexp("report", "sweep=tagging")
    assert 'pip install "fastapi>=' in nlpexp("serve", "runs=[tagging]", status=2)
    assert 'pip install "onnx>=' in nlpexp("export", "run=tagging", "format=onnx", status=2)
    assert list(programs.parent.glob("lib/*/site-packages/nlpexp/serving/page/page.html"))


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_from_the_wheel_the_tutorial_runs_with_its_real_models(programs):
    pip(sys.executable, "wheel", "--no-deps", "--wheel-dir=dist", ROOT)
    [wheel] = Path("dist").glob("*.whl")
    install(programs, f"{wheel}[onnx,serve]")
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
    assert not re.search(r"\bmodel(\.name)?=(?!static)", page)
    assert "My parcel has not arrived yet,billing" in Path("runs/first/predictions/dev_errors.csv").read_text()
    assert Run("runs/more").metrics["test"]["accuracy"] > 0.8
    assert Run("runs/small").metrics["test"]["accuracy"] > 0.6
