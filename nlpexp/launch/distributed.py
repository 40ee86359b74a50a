"""Several processes, started here through torch's elastic launcher or from outside by torchrun or deepspeed.

The engines are imported late: the process that only starts the workers should not wait for transformers.
"""

import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
import torch.distributed as dist
from annotated_types import Interval
from pydantic import NonNegativeInt, PositiveInt

from nlpexp.data.environment import environment, unless_set
from nlpexp.errors import ConfigError, Stopped, WorkerFailed
from nlpexp.launch.base import Device, Job, Launcher, first_failure, job_command, left_failures, left_result
from nlpexp.training.engines.zero_process import using_deepspeed
from nlpexp.training.world import World, pick_device

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory

STOP_SECONDS = 120  # for the workers to write a checkpoint
Port = Annotated[int, Interval(ge=1, le=65535)]


@dataclass(kw_only=True)
class DDP(Launcher):
    device: Device = "auto"
    nproc: PositiveInt | None = None
    """Processes on each node. By default one for each visible GPU."""
    nnodes: PositiveInt = 1
    node_rank: NonNegativeInt = 0
    master_addr: str | None = None
    master_port: Port = 29500
    """Used with several nodes only. A single node takes a free port."""
    timeout_minutes: Annotated[float, Interval(gt=0, le=1e6)] = 60
    """How long a process waits for the others, such as while one encodes the data."""

    def __post_init__(self) -> None:
        if self.node_rank >= self.nnodes:
            raise ConfigError(f"launcher.node_rank={self.node_rank} must be below launcher.nnodes={self.nnodes}.")
        if self.nnodes > 1 and not self.master_addr:
            raise ConfigError(f"launcher.nnodes={self.nnodes} needs launcher.master_addr=<the host of node 0>.")

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(["master_addr", "master_port"] * (self.nnodes == 1), "there is one node")

    def engine(self) -> "EngineFactory":
        from nlpexp.training.engines.replicated import Replicated

        return Replicated

    def surroundings(self) -> AbstractContextManager[Any]:
        """What the engine needs of a worker's process."""
        return nullcontext()

    def launch(self, job: Job) -> Any:
        if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
            return self._start_workers(job)
        with self.surroundings():
            engine = self.engine()
            result = job.run(self._join(), engine)
            dist.barrier()
            dist.destroy_process_group()
        return result

    def _join(self) -> World:
        device = pick_device(self.device, int(os.environ.get("LOCAL_RANK", 0)))
        timeout, on_gpu = timedelta(minutes=self.timeout_minutes), device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(device)
        dist.init_process_group("nccl" if on_gpu else "gloo", timeout=timeout, device_id=device if on_gpu else None)
        return World(device, dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo", timeout=timeout))

    def _start_workers(self, job: Job) -> Any:
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
        from torch.distributed.elastic.multiprocessing.api import SignalException
        from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch

        nproc = self.nproc or (torch.cuda.device_count() if pick_device(self.device).type == "cuda" else 1)
        pick_device(self.device, nproc - 1)
        alone = self.nnodes == 1
        variables = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // nproc)), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        variables |= {"GLOO_SOCKET_IFNAME": "lo"} if alone and sys.platform == "linux" else {}
        with (
            environment(**unless_set(**variables)),
            _as_agent(),
            tempfile.TemporaryDirectory(prefix="nlpexp-") as folder,
        ):
            config = LaunchConfig(
                min_nodes=self.nnodes,
                max_nodes=self.nnodes,
                nproc_per_node=nproc,
                run_id=uuid.uuid4().hex if alone else "nlpexp",
                rdzv_backend="c10d" if alone else "static",
                rdzv_endpoint="127.0.0.1:0" if alone else f"{self.master_addr}:{self.master_port}",
                rdzv_configs={} if alone else {"rank": self.node_rank},
                local_addr="127.0.0.1" if alone else None,
                max_restarts=0,
                start_method="fork",  # of a function; a command starts afresh
                logs_specs=DefaultLogsSpecs(log_dir=folder),
                shutdown_timeout=STOP_SECONDS,
            )
            program, *arguments = job_command(job.worker, job.payload, Path(folder))
            try:
                if job.forked_worker:
                    elastic_launch(config, job.forked_worker)(arguments[-1])
                else:
                    elastic_launch(config, program)(*arguments)
            except SignalException as error:
                raise first_failure(left_failures(Path(folder))) or Stopped(int(error.sigval)) from None
            except ChildFailedError as error:
                raise _cause(
                    {rank: failure.exitcode for rank, failure in error.failures.items()}, Path(folder)
                ) from None
            return left_result(Path(folder))


@contextmanager
def _as_agent() -> Iterator[None]:
    """torch's agent takes over signals for good, and its account of a failure is about elastic, not the cause."""
    with ExitStack() as undo:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT):
            undo.callback(signal.signal, number, signal.getsignal(number))
        for name in list(logging.root.manager.loggerDict):
            if name.startswith(("torch.distributed.elastic", "torch.distributed.launcher")):
                undo.callback((logger := logging.getLogger(name)).setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield


def _cause(exit_codes: dict[int, int], folder: Path) -> Exception:
    """A worker that was killed leaves no account, and the accounts of the others only say that it has gone."""
    for rank, code in exit_codes.items():
        if code < 0 and code != -signal.SIGTERM:
            hint = " The system does that when memory runs out." if code == -signal.SIGKILL else ""
            return WorkerFailed(
                f"Worker {rank} was killed by {signal.Signals(-code).name}.{hint} The same command resumes."
            )
    return first_failure(left_failures(folder)) or WorkerFailed(f"Workers ended with the statuses {exit_codes}.")


@dataclass(kw_only=True)
class FSDP(DDP):
    def engine(self) -> "EngineFactory":
        from nlpexp.training.engines.fsdp import FullySharded

        return FullySharded


@dataclass(kw_only=True)
class DeepSpeed(DDP):
    stage: Literal[1, 2, 3] = 2
    offload: bool = False
    """Keep the optimizer, and at stage 3 the weights too, in the host's memory."""
    config: str | None = None
    """A DeepSpeed JSON file. Its ZeRO settings win over `stage` and `offload`."""

    def __post_init__(self) -> None:
        from nlpexp.training.engines.zero_config import zero_config

        super().__post_init__()
        self._settings = zero_config(self.stage, self.offload, self.config)

    def surroundings(self) -> AbstractContextManager[Any]:
        return using_deepspeed(pick_device(self.device))

    def engine(self) -> "EngineFactory":
        from nlpexp.training.engines.zero import Zero

        return partial(Zero, settings=self._settings)
