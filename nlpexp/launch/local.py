"""Training in the command's own process."""

import os
from dataclasses import dataclass
from typing import Any

from pydantic import PositiveInt

from nlpexp.errors import ConfigError
from nlpexp.launch.base import Device, Job, Launcher
from nlpexp.launch.distributed import DDP
from nlpexp.training.world import World, pick_device


@dataclass(kw_only=True)
class Local(Launcher):
    device: Device = "auto"
    nproc: PositiveInt = 1

    def __post_init__(self) -> None:
        if self.nproc != 1:
            raise ConfigError(f"launcher=local is one process. For launcher.nproc={self.nproc}, add launcher=ddp.")

    def launch(self, job: Job) -> Any:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ:
            return DDP(device=self.device).launch(job)  # under torchrun, each process would otherwise train alone
        from nlpexp.training.engines.replicated import Replicated

        return job.run(World(pick_device(self.device)), Replicated)
