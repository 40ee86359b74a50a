import os
import subprocess
import sys

import pytest

from tests.support import commands
from tests.support.processes import ROOT, TIMEOUT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The folder that it is installed in. The other packages are this environment's."""
    home = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={home}", ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", f"--target={home}/site", *home.glob("*.whl")], check=True)
    where = "import nlpexp, hydra_plugins.nlpexp_plugins as own; print(nlpexp.__file__, own.__file__)"
    variables = os.environ | {"PYTHONPATH": f"{home}/site"}
    found = subprocess.run([sys.executable, "-c", where], env=variables, cwd=home, capture_output=True, text=True)
    assert found.stdout.count(f"{home}/site") == 2, found
    return home / "site"


@pytest.fixture(autouse=True, params=["checkout", pytest.param("wheel", marks=pytest.mark.exhaustive)])
def entry_point(request, monkeypatch):
    """With the wheel, each command is its `nlpexp` program in a process of its own."""
    if request.param == "wheel":
        site = request.getfixturevalue("wheel")
        monkeypatch.setenv("PYTHONPATH", str(site))

        def command(*arguments):
            line = [site / "bin/nlpexp", *map(str, arguments)]
            done = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT)
            return commands.Result(done.returncode, done.stdout, done.stderr)

        monkeypatch.setattr(commands, "command", command)
