import shutil
import sys
from pathlib import Path

import pytest

from tests.support.cases import CASES
from tests.support.commands import Run, short, write
from tests.support.processes import Program, free_port

SCRIPT = """
import sys
from nlpexp.cli.main import run
print("statuses", *[run(["train", *line.split("|")]) for line in sys.argv[1:]])
"""


@pytest.mark.exhaustive
def test_every_task_trains_with_no_network_and_a_broken_deepspeed():
    commit = "a" * 40
    for task, case in CASES.items():
        shutil.copytree(case.model(), f"hub/models--acme--{task}/snapshots/{commit}")
        write(f"hub/models--acme--{task}/refs/main", commit)
    write("broken/deepspeed/__init__.py", "raise OSError('CUDA_HOME does not exist')")
    commands = [case.overrides(f"model.name=acme/{task}", f"run_dir={task}") for task, case in CASES.items()]
    commands.append(short("launcher=deepspeed"))
    variables = {"HF_HUB_CACHE": "hub", "HF_ENDPOINT": f"http://127.0.0.1:{free_port()}", "PYTHONPATH": "broken"}
    with Program(sys.executable, "-c", SCRIPT, *map("|".join, commands), **variables) as program:
        text = program.finish()
    assert f"statuses {'0 ' * len(CASES)}2" in text
    assert "launcher=deepspeed needs deepspeed" in text
    for task, case in CASES.items():
        assert case.score in Run(task).metrics["test"]
        assert Run(task).json("environment.json")["model"]["revision"] == commit
    assert not Path("run").exists()
