"""Several processes, started here through torch's elastic launcher or from outside by torchrun or deepspeed.

The engines are imported late: the process that only starts the workers should not wait for transformers.
"""

import os
import signal
import sys
import tempfile
import uuid
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import torch
import torch.distributed as dist
from annotated_types import Interval
from pydantic import NonNegativeInt, PositiveInt

from nlpexp.errors import ConfigError, Stopped, WorkerFailed
from nlpexp.io.environment import environment, unless_set
from nlpexp.launch.agent import LEFT_TO_TORCH, Relay
from nlpexp.launch.base import Device, Job, Launcher, first_failure, job_command, left_failures, left_result
from nlpexp.launch.rendezvous import join
from nlpexp.training.engines.zero_process import using_deepspeed
from nlpexp.training.world import pick_device

if TYPE_CHECKING:
    from nlpexp.training.engines.base import EngineFactory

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
        if self.device == "mps":
            raise ConfigError("Several processes cannot share Apple's GPU. Use one, or set the device to cpu.")
        if self.nnodes > 1 and not self.master_addr:
            raise ConfigError(f"launcher.nnodes={self.nnodes} needs launcher.master_addr=<the host of node 0>.")

    def idle_keys(self) -> dict[str, str]:
        return dict.fromkeys(["master_addr", "master_port"], "there is one node") if self.nnodes == 1 else {}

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
            device = self._device(int(os.environ.get("LOCAL_RANK", 0)))
            result = job.run(join(device, timedelta(minutes=self.timeout_minutes)), engine)
            dist.barrier()
            dist.destroy_process_group()
        return result

    def _device(self, local_rank: int = 0) -> torch.device:
        return pick_device(self.device if torch.cuda.is_available() or self.device != "auto" else "cpu", local_rank)

    def _start_workers(self, job: Job) -> Any:
        from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs
        from torch.distributed.elastic.multiprocessing.api import SignalException
        from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
        from torch.distributed.launcher.api import LaunchConfig, elastic_launch

        nproc = self.nproc or (torch.cuda.device_count() if self._device().type == "cuda" else 1)
        self._device(nproc - 1)
        alone = self.nnodes == 1
        variables = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // nproc)), "TORCH_CPP_LOG_LEVEL": "ERROR"}
        variables |= {"GLOO_SOCKET_IFNAME": "lo"} if alone and sys.platform == "linux" else {}
        with (
            environment(**unless_set(**variables), TORCHELASTIC_SIGNALS_TO_HANDLE=LEFT_TO_TORCH),
            tempfile.TemporaryDirectory(prefix="nlpexp-") as folder,
            Relay(Path(folder)).active() as relay,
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
                signals_to_handle=LEFT_TO_TORCH,
            )
            program, *arguments = job_command(job.worker, job.payload, Path(folder))
            try:
                if job.forked_worker:
                    elastic_launch(config, job.forked_worker)(arguments[-1])
                else:
                    elastic_launch(config, program)(*arguments)
            except (SignalException, ChildFailedError) as error:
                if isinstance(error, ChildFailedError) and not relay.signum:
                    codes = {rank: failure.exitcode for rank, failure in error.failures.items()}
                    raise _cause(codes, Path(folder)) from None
                cause = first_failure(left_failures(Path(folder)))
                if cause is None or isinstance(cause, Stopped):
                    cause = Stopped(relay.signum or error.sigval, cause and cause.step)  # type: ignore[union-attr,arg-type]
                raise cause from None
            return left_result(Path(folder))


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
        return using_deepspeed(self._device())

    def engine(self) -> "EngineFactory":
        from nlpexp.training.engines.zero import Zero

        return partial(Zero, settings=self._settings)
