"""How the processes of a job find each other."""

import os
from datetime import timedelta

import torch
import torch.distributed as dist

from nlpexp.errors import ConfigError
from nlpexp.training.world import World

ROUTE_SECONDS = 30


def join(device: torch.device, timeout: timedelta) -> World:
    """With the variables that torchrun sets."""
    on_gpu, size = device.type == "cuda", int(os.environ["WORLD_SIZE"])
    if on_gpu:
        torch.cuda.set_device(device)
    store, rank = None, -1
    if size > int(os.environ.get("LOCAL_WORLD_SIZE", size)):
        shared, rank, _ = next(dist.rendezvous("env://", timeout=timeout))
        # torchrun's store outlives a restart of its workers.
        store = dist.PrefixStore(f"nlpexp/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", shared)
        _require_route(store, rank, size, timeout)
    dist.init_process_group(
        "nccl" if on_gpu else "gloo",
        timeout=timeout,
        device_id=device if on_gpu else None,
        store=store,
        rank=rank,
        world_size=size if store else -1,
    )
    return World(device, dist.get_rank(), size, dist.new_group(backend="gloo", timeout=timeout))


def _require_route(store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
    """gloo offers the address that the host's name has. If the others cannot reach it, they wait out the time-out."""
    store.set(f"arrived/{rank}", "")
    store.wait([f"arrived/{other}" for other in range(size)], timeout)  # so that the short wait is for the route alone
    try:
        probe = dist.ProcessGroupGloo(dist.PrefixStore("probe", store), rank, size, timedelta(seconds=ROUTE_SECONDS))
        probe.barrier().wait()  # type: ignore[attr-defined]
    except RuntimeError as error:
        raise ConfigError(
            f"The nodes have met, but gloo, which carries their counts and flags, finds no route: {error!s:.200}\n"
            "Set GLOO_SOCKET_IFNAME on each node to an interface that the others reach; `ip -br address` lists them."
        ) from error
