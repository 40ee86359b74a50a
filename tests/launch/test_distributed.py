"""Launchers as users start them: real programs that do their own imports."""

import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

from nlpexp.launch import rendezvous
from tests.support.commands import Run, command, refusal, short, unnamed, write
from tests.support.launching import SAME, assert_one_run
from tests.support.processes import BIN, ROOT, Program, assert_all_end, family, forked, free_port, train_py

ENDLESS = ("adapter=full", "trainer.max_steps=100000", "launcher=ddp", "launcher.nproc=2")


@pytest.mark.exhaustive
def test_two_jobs_at_once_start_their_own_workers():
    with ExitStack() as stack:
        programs = [
            stack.enter_context(train_py(*short(*SAME, f"launcher={name}", "launcher.nproc=2", f"run_dir={name}")))
            for name in ("ddp", "fsdp")
        ]
        for program in programs:
            text = program.finish()
            assert text.count("Run folder:") == text.count("4/4  loss") == 1
    assert sorted(path.name for path in Path().iterdir()) == ["ddp", "fsdp"]
    assert_one_run("ddp")
    assert_one_run("fsdp")


@pytest.mark.exhaustive
def test_started_by_torchrun():
    start = (BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}")
    with Program(*start, ROOT / "train.py", "--local-rank=0", *short(*SAME)) as program:
        assert program.finish().count("Run folder:") == 1
    assert_one_run("run")


@pytest.mark.exhaustive
def test_started_by_deepspeed_with_the_users_json():
    given = {
        "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"},
        "train_batch_size": 99,
        "bf16": {"enabled": "auto"},
    }
    overrides = short(*SAME, "launcher=deepspeed", "launcher.config=" + write("ds.json", json.dumps(given)))
    start = (BIN / "deepspeed", "--num_accelerators=2", f"--master_port={free_port()}", "--hostfile=none")
    with Program(*start, ROOT / "train.py", *overrides) as program:
        assert "train_batch_size in ds.json is not used" in program.finish()
    assert_one_run("run")


@pytest.mark.exhaustive
def test_two_nodes_on_loopback():
    meeting = (
        "launcher=ddp",
        "launcher.nnodes=2",
        "launcher.master_addr=127.0.0.1",
        f"launcher.master_port={free_port()}",
    )
    with ExitStack() as stack:
        nodes = [stack.enter_context(train_py(*short(*SAME, *meeting, f"launcher.node_rank={n}"))) for n in (0, 1)]
        assert ["Run folder:" in node.finish() for node in nodes] == [True, False]
    assert_one_run("run")


def as_a_node_without_a_route():
    os.environ.update(
        LOCAL_WORLD_SIZE="1", LOCAL_RANK="0", GLOO_SOCKET_IFNAME=["lo", "absent0"][int(os.environ["RANK"])]
    )
    rendezvous.ROUTE_SECONDS = 2


def test_nodes_without_a_route_for_gloo_fail_at_once():
    result = forked("train", *short("launcher=ddp"), nproc=2, before=as_a_node_without_a_route)
    assert result.status == 2
    assert "Set GLOO_SOCKET_IFNAME" in result.err


@pytest.mark.exhaustive
def test_dead_worker_ends_the_job_and_leaves_no_process():
    with train_py(*short(*ENDLESS)) as program:
        program.wait_for_update("run/history.jsonl")
        workers = family(program)
        next(worker for worker in workers if worker.environ().get("RANK") == "1").kill()
        program.process.wait(30)
        assert "Worker 1 was killed by SIGKILL" in program.finish(1)
        assert_all_end(workers)


def test_workers_own_error_is_the_one_shown(monkeypatch):
    write(
        "faulty.py",
        """
import os
from nlpexp.tasks.tagging import Tagging

class Faulty(Tagging):
    def collate(self, examples, draws):
        if draws and draws.step == 2 and os.environ["RANK"] == "1":
            raise ZeroDivisionError("only on the second worker")
        return super().collate(examples, draws)
""",
    )
    monkeypatch.syspath_prepend(".")
    overrides = unnamed(*ENDLESS, "task._target_=faulty.Faulty")
    result = command("train", "-m", *overrides)  # a sweep's workers are forked, which spares their imports
    text = result.err[result.err.index("1 of the jobs failed") :]
    assert result.status == 1
    assert "Worker 1 failed" in text
    assert text.count("Traceback") == 1
    assert text.rstrip().endswith("ZeroDivisionError: only on the second worker")


@pytest.mark.exhaustive
def test_launcher_passes_on_sigterm_and_its_workers_do_not_outlive_sigkill():
    with train_py(*short(*ENDLESS)) as program:
        program.wait_for_update("run/history.jsonl", 2)
        program.process.terminate()
        text = program.finish(128 + signal.SIGTERM)
    step = Run("run").column("step")[-1]
    assert f"Stopped after update {step}, with a checkpoint" in text
    with train_py(*short(*ENDLESS)) as program:
        program.wait_for_update("run/history.jsonl", step + 1)
        assert f"step-{step:06d}" in program.text
        workers = family(program)
        program.process.kill()
        assert_all_end(workers)


@pytest.mark.exhaustive
def test_ctrl_c_saves():
    with train_py(*short(*ENDLESS)) as program:
        program.wait_for_update("run/history.jsonl", 2)
        os.killpg(program.process.pid, signal.SIGINT)
        assert "with a checkpoint" in program.finish(128 + signal.SIGINT)


@pytest.mark.exhaustive
def test_sweep_of_jobs_with_two_workers():
    overrides = unnamed(*SAME, "launcher=deepspeed", "launcher.nproc=2")
    with train_py("-m", *overrides, "launcher.stage=2,3", "hydra.sweep.dir=s") as program:
        program.finish()
    assert_one_run("s/stage-2")
    assert_one_run("s/stage-3")


def test_adalora_is_refused_where_gradients_are_sharded():
    result = forked("train", *short("adapter=adalora", "launcher=fsdp"), nproc=2)
    assert result.status == 2
    assert "Use launcher=ddp" in result.err


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["launcher=ddp", "launcher.nnodes=2"], "launcher.master_addr"),
        (["launcher=ddp", "launcher.device=cuda"], "0 GPUs are visible"),
        (["launcher=deepspeed", "launcher.stage=4"], "1, 2 or 3"),
        (["launcher=deepspeed", "launcher.config=absent.json"], "absent.json"),
    ],
)
def test_mistakes_start_no_worker(overrides, message):
    assert message in refusal("train", *short(*overrides))
