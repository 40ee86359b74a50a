"""Through submitit's local executor, which goes through a cluster's steps on this machine."""

import os
import signal
from pathlib import Path

import pytest

from tests.support.cases import pairwise
from tests.support.commands import Run, command, refusal, short, train, unnamed, write
from tests.support.launching import SAME, assert_one_run
from tests.support.processes import family, train_py

LOCAL = ("launcher=slurm", "launcher.cluster=local")


@pytest.mark.parametrize(
    ("number", "reach", "nodes"), pairwise([signal.SIGUSR2, signal.SIGTERM], ["all", "tasks"], [1, 2])
)
@pytest.mark.exhaustive
def test_job_saves_and_is_requeued_after_preemption(number, reach, nodes):
    """Whether Slurm's signal reaches the tasks alone or all their processes depends on how the cluster tracks them."""
    settings = (*SAME, "trainer.max_steps=100", "trainer.batch_size=4", "trainer.eval_every=100", "optimizer.lr=1e-4")
    with train_py(*short(*settings, *LOCAL, f"launcher.nnodes={nodes}")) as program:
        program.wait_for_update("run/history.jsonl", 2)
        tasks = [process for process in family(program) if "submitit.core._submit" in process.cmdline()]
        assert len(tasks) == nodes
        if reach == "all":
            tasks += [child for task in tasks for child in task.children(recursive=True)]
        for process in tasks:
            process.send_signal(number)
        assert "Run folder: run" in program.finish()
    assert Path("run/run.log").read_text().count("Resuming from") == 1
    assert Run("run").json("environment.json")["hardware"]["processes"] == nodes
    assert Run("run").column("loss") == pytest.approx(train(*settings, "run_dir=alone").column("loss"), abs=1e-4)


@pytest.mark.exhaustive
def test_sweep_submits_every_job_and_reports_the_one_that_fails():
    overrides = unnamed(*SAME, *LOCAL, "optimizer.lr=1e30,1e-3")
    result = command("train", "-m", *overrides, "hydra.sweep.dir=s")
    assert result.status == 1
    assert [file.read_text().count("Submitted job") for file in Path("s").glob("*/output.log")] == [1, 1]
    assert "not finite" in result.err
    assert_one_run("s/lr-0.001", processes=1)


def test_resources_reach_sbatch(monkeypatch):
    for name in ("sbatch", "srun"):
        Path(write(f"bin/{name}", '#!/bin/sh\ncp "$1" submitted.sh\necho "no such partition" >&2\nexit 1\n')).chmod(
            0o755
        )
    monkeypatch.setenv("PATH", f"{Path('bin').resolve()}{os.pathsep}{os.environ['PATH']}")
    keys = ("launcher.nnodes=2", "launcher.nproc=4", "launcher.partition=gpu", "+launcher.sbatch.constraint=a100")
    assert "no such partition" in refusal("train", *short("launcher=slurm", *keys))
    for option in ("nodes=2", "gpus-per-node=4", "ntasks-per-node=1", "partition=gpu", "constraint=a100"):
        assert f"#SBATCH --{option}\n" in Path("submitted.sh").read_text()


def test_mistake_is_found_before_the_queue():
    assert "no file matches" in refusal("train", *short(*LOCAL, "dataset=files", "dataset.train=absent.txt"))
    assert not Path("run").exists()
