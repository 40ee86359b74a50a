"""A reader that stops early, as `head` does, ends a command without a word."""

import os
import subprocess
import sys

import pytest

from tests.support.commands import command, write
from tests.support.processes import ROOT


@pytest.fixture
def closed():
    reading, writing = os.pipe()
    os.close(reading)
    yield writing
    os.close(writing)


@pytest.mark.parametrize("arguments", ["--help", "search --help", "train --cfg job"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_standard_output(closed, arguments, unbuffered):
    variables = os.environ | {"PYTHONPATH": str(ROOT), "PYTHONUNBUFFERED": unbuffered}
    program = [sys.executable, "-m", "nlpexp", *arguments.split()]
    result = subprocess.run(program, stdout=closed, stderr=subprocess.PIPE, env=variables, text=True, check=False)
    assert (result.returncode, result.stderr) == (141, "")


def test_output_that_is_a_pipe():
    reading, writing = os.pipe()
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=reading):
        os.close(reading)
        text = "".join(f"{number} {number + 1}\n" for number in range(20_000))  # more than a pipe holds
        result = command("lm", f"input={write('a.txt', text)}", f"output=/dev/fd/{writing}")
    os.close(writing)
    assert (result.status, result.err) == (141, "")
