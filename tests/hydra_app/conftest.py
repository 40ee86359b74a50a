import os
import subprocess
import sys

import pytest

from tests.support import commands
from tests.support.cases import first_quick
from tests.support.processes import ROOT, TIMEOUT


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """The folder that it is installed in. The other packages are this environment's."""
    home = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", f"--wheel-dir={home}", ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", f"--target={home}/site", *home.glob("*.whl")], check=True)
    where = "import nlpexp, hydra_plugins.nlpexp_plugins as plugins; print(nlpexp.__file__, plugins.__file__)"
    variables = os.environ | {"PYTHONPATH": f"{home}/site"}
    found = subprocess.run([sys.executable, "-c", where], env=variables, cwd=home, capture_output=True, text=True)
    assert found.stdout.count(f"{home}/site") == 2, found
    return home / "site"


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("also_from_wheel"):
        metafunc.parametrize("entry_point", first_quick(["checkout", "wheel"]), indirect=True)


@pytest.fixture(autouse=True)
def entry_point(request, monkeypatch):
    """With the wheel, each command is its `nlpexp` program in a process of its own."""
    if getattr(request, "param", None) == "wheel":
        site = request.getfixturevalue("wheel")
        monkeypatch.setenv("PYTHONPATH", str(site))

        def command(*arguments):
            line = [site / "bin/nlpexp", *map(str, arguments)]
            done = subprocess.run(line, capture_output=True, text=True, timeout=TIMEOUT)
            return commands.Result(done.returncode, done.stdout, done.stderr)

        monkeypatch.setattr(commands, "command", command)
