"""The processes of one run, and the small messages between them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from nlpexp.errors import ConfigError, UserError

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    host_group: Any = None
    """A gloo group: counts and flags live on the host, and should not wait in the GPU's queue."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def sum(self, values: Sequence[float]) -> list[float]:
        if self.size == 1:
            return list(values)
        total = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(total, group=self.host_group)
        return total.tolist()

    def gather(self, value: T) -> list[T]:
        """Every process's value, on every process."""
        if self.size == 1:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value, group=self.host_group)
        return values

    def on_main(self, work: Callable[[], T]) -> T:
        """Do something once. All processes get its result, or its UserError."""
        if self.size == 1:
            return work()
        box: list[Any] = [None]
        if self.is_main:
            try:
                box[0] = work()
            except UserError as error:
                box[0] = error
        dist.broadcast_object_list(box, src=0, group=self.host_group)
        if isinstance(box[0], UserError):
            raise box[0]
        return box[0]


def pick_device(wanted: str | None, local_rank: int = 0) -> torch.device:
    """`auto` or None is the GPU if there is one."""
    if wanted in (None, "auto"):
        wanted = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        device = torch.device(f"cuda:{local_rank}" if wanted == "cuda" else str(wanted))
    except RuntimeError as error:
        raise ConfigError(f"device={wanted} is not a device. Use auto, cpu, cuda, cuda:N or mps.") from error
    if device.type == "cuda" and device.index >= torch.cuda.device_count():
        raise ConfigError(
            f"{device} is asked for, but {torch.cuda.device_count()} GPUs are visible. "
            "Lower the number of processes, or set the device to cpu."
        )
    if device.type == "mps" and not torch.backends.mps.is_available():
        raise ConfigError("mps is asked for, but this torch finds no Apple GPU. Set the device to cpu.")
    return device
