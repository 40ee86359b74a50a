"""An export's `example.py`, compared with `predict`."""

import io
import json
import runpy
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from nlpexp.inference.export import example
from tests.support.commands import read_rows, succeed

in_own_process = example.run_script


def in_this_process(script, file):
    """As `example.run_script`, without the seconds that a new process spends on imports."""
    hidden = {name: module for name, module in sys.modules.items() if name.partition(".")[0] == "nlpexp"}
    sys.modules.update(dict.fromkeys(hidden))
    try:
        with mock.patch("sys.argv", [str(script), str(file)]), redirect_stdout(io.StringIO()) as out:
            runpy.run_path(str(script), run_name="__main__")
    finally:
        sys.modules.update(hidden)
    return out.getvalue()


def assert_example_equals_predict(folder, file, source=None):
    """Returns the rows. They are compared with those of the run `source`, or else of the export."""
    succeed("predict", f"run={source or folder}", f"input={file}", "output=expected.jsonl")
    expected = read_rows("expected.jsonl")
    found = list(map(json.loads, example.run_script(Path(folder, "example.py"), Path(file)).splitlines()))
    assert expected and not (reason := example.difference(expected, found)), reason
    return found


def readme_code(folder):
    """The variables that the README's Python leaves."""
    blocks = Path(folder, "README.md").read_text(encoding="utf-8").split("```python\n")[1:]
    variables = {}
    with chdir(folder):
        exec("".join(block.partition("```")[0] for block in blocks), variables)
    return variables
