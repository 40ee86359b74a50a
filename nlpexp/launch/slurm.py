"""Submits a job to Slurm through submitit, waits for it, and has it requeued after pre-emption or a time-out.

Slurm starts one task on each node. The task starts that node's workers as `launcher=ddp` and its kin do.
"""

import logging
import os
import signal
import subprocess
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import NonNegativeInt, PositiveInt

from nlpexp.errors import ConfigError, Stopped, WorkerFailed, import_extra
from nlpexp.launch.agent import STOP_SECONDS
from nlpexp.launch.base import Device, Job, Launcher, first_failure, job_command, left_failures, left_result
from nlpexp.launch.distributed import DDP, FSDP, DeepSpeed

log = logging.getLogger(__name__)

ENGINES = {"ddp": DDP, "fsdp": FSDP, "deepspeed": DeepSpeed}
PORTS = range(20000, 30000)


@dataclass(kw_only=True)
class Slurm(Launcher):
    queues: ClassVar[bool] = True

    engine: Literal["ddp", "fsdp", "deepspeed"] = "ddp"
    device: Device = "auto"
    nproc: PositiveInt = 1
    """Processes, and GPUs, on each node."""
    nnodes: PositiveInt = 1
    stage: Literal[1, 2, 3] = 2
    offload: bool = False
    config: str | None = None
    partition: str | None = None
    account: str | None = None
    time_minutes: PositiveInt = 240
    cpus_per_process: PositiveInt = 4
    memory_gb: PositiveInt | None = None
    max_timeouts: NonNegativeInt = 20
    """How often a job that runs out of time is requeued. Pre-emptions are not counted."""
    sbatch: dict[str, str | int | bool] = field(default_factory=dict)
    cluster: Literal["slurm", "local"] = "slurm"
    """`local` goes through the same steps on this machine, with a task for each node."""

    def __post_init__(self) -> None:
        import_extra("submitit", extra="slurm", needed_by="launcher=slurm")
        self._inner: dict[str, Any] = {"device": self.device, "nproc": self.nproc}
        if self.engine == "deepspeed":
            self._inner |= {"stage": self.stage, "offload": self.offload, "config": self.config}
        ENGINES[self.engine](**self._inner)  # a mistake should not wait in the queue to be found

    def idle_keys(self) -> dict[str, str]:
        zero = ["stage", "offload", "config"] if self.engine != "deepspeed" else []
        queue = ["partition", "account", "cpus_per_process", "memory_gb"] if self.cluster == "local" else []
        return dict.fromkeys(zero, "it is for launcher.engine=deepspeed") | dict.fromkeys(queue, "the cluster is local")

    def launch(self, job: Job) -> Any:
        return self.submit(job)()

    def submit(self, job: Job) -> Callable[[], Any]:
        import submitit

        kind = ENGINES[self.engine]
        inner = {"_target_": f"{kind.__module__}.{kind.__name__}"} | self._inner
        logs = job.folder / "slurm"
        try:
            executor = submitit.AutoExecutor(logs, self.cluster, slurm_max_num_timeout=self.max_timeouts)
            executor.update_parameters(name=job.folder.name, timeout_min=self.time_minutes, **self._resources())
            submitted = executor.submit(NodeTask(job.payload, list(job.worker), inner))
        except (RuntimeError, ValueError, OSError) as error:
            raise ConfigError(f"Slurm did not take the job: {error} Check the keys under launcher.") from error
        log.info("Submitted job %s; its output goes to %s", submitted.job_id, logs)
        return lambda: _wait_for(submitted)

    def _resources(self) -> dict[str, Any]:
        if self.cluster == "local":
            return {"tasks_per_node": self.nnodes}
        resources = {
            "nodes": self.nnodes,
            "tasks_per_node": 1,
            "gpus_per_node": None if self.device == "cpu" else self.nproc,
            "cpus_per_task": self.cpus_per_process * self.nproc,
            "mem_gb": self.memory_gb,
            "slurm_partition": self.partition,
            "slurm_account": self.account,
            "slurm_signal_delay_s": STOP_SECONDS,
            "slurm_additional_parameters": self.sbatch,
        }
        return {key: value for key, value in resources.items() if value}


def _wait_for(job: Any) -> Any:
    """Ctrl-C ends the waiting and not the job."""
    try:
        nodes = job.results()
    except KeyboardInterrupt:
        log.warning("Job %s goes on; `scancel %s` ends it", job.job_id, job.job_id)
        raise
    except RuntimeError as error:
        raise WorkerFailed(f"Slurm job {job.job_id} failed: {error}") from error
    if failure := first_failure([failure for _, failures in nodes for failure in failures]):
        raise failure
    return nodes[0][0]


def _is_running(job_id: str) -> bool:
    """SIGTERM also comes from `scancel`, which must stay final, and with a requeue of Slurm's own."""
    asked = subprocess.run(["squeue", "--noheader", "--jobs", job_id, "--format=%T"], capture_output=True, text=True)
    return asked.stdout.strip() == "RUNNING"


def _run_until_stopped(command: list[str], warning: int, *, takes_warning: bool) -> tuple[int, bool]:
    """The launcher's exit status, and whether Slurm warned meanwhile. A signal asks the launcher to save and end."""
    # Slurm's warning may reach every process of the job, and would kill those that do not expect it.
    child = subprocess.Popen(command, preexec_fn=lambda: signal.signal(warning, signal.SIG_IGN))
    received = []

    def pass_on(number: int, _frame: object) -> None:
        received.append(number)
        child.terminate()  # waiting here would deadlock on the lock that the interrupted wait() holds

    # submitit would drop SIGTERM, and on the warning requeue the job before it has saved.
    numbers = [signal.SIGTERM, warning] if takes_warning else [signal.SIGTERM]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    status = child.wait()
    for number, handler in before.items():
        signal.signal(number, handler)
    return status, warning in received


@dataclass
class NodeTask:
    """What runs on each node. It returns the result and the failures that its workers left."""

    payload: dict[str, Any]
    worker: list[str]
    launcher: dict[str, Any]

    def __call__(self) -> tuple[Any, list[dict[str, Any]]]:
        import submitit

        place = submitit.JobEnvironment()
        launcher = self.launcher | {
            "nnodes": place.num_tasks,
            "node_rank": place.global_rank,
            "master_addr": place.hostnames[0] if place.cluster == "slurm" else "127.0.0.1",
            "master_port": PORTS[zlib.crc32(place.job_id.encode()) % len(PORTS)],
        }
        with tempfile.TemporaryDirectory(prefix="nlpexp-") as folder:
            command = job_command(self.worker, self.payload | {"launcher": launcher}, Path(folder))
            status, warned = _run_until_stopped(command, place._usr_sig(), takes_warning=not place.global_rank)
            result, failures = left_result(Path(folder)), left_failures(Path(folder))
        if warned or isinstance(first_failure(failures), Stopped) or (not failures and status == -signal.SIGTERM):
            if not place.global_rank and (warned or place.cluster != "slurm" or _is_running(place.job_id)):
                signal.raise_signal(place._usr_sig())  # submitit's handler requeues the job, and exits
            os._exit(0)  # a result would mark the job as done
        if status and not failures:
            raise RuntimeError(f"The launcher on node {place.global_rank} ended with status {status}.")
        return result, failures

    def checkpoint(self) -> Any:
        """submitit's handler asks the first node for the task to requeue."""
        import submitit

        return submitit.helpers.DelayedSubmission(NodeTask(self.payload, self.worker, self.launcher))
