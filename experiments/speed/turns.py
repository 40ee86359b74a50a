"""The clock of one variant's process. It runs only in that variant's turn, so no two variants compete for a core."""

import json
import os
import resource
import sys
import time

import torch

CPU_TIME = "BENCH_CPU_TIME"


def now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.process_time() if os.environ.get(CPU_TIME) else time.perf_counter()


def peak_megabytes() -> float:
    on_host = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return (torch.cuda.max_memory_allocated() if torch.cuda.is_available() else on_host) / 1e6


class Turns:
    """A line on standard input starts a round, and a line of JSON on standard output reports it."""

    def __init__(self, rounds: int) -> None:
        self.rounds, self.done = rounds, 0

    def begin(self) -> None:
        """The first call says that the process is warm."""
        if not self.done:
            print("{}", flush=True)
        if not sys.stdin.readline():
            raise SystemExit("The benchmark has gone.")
        self._started = now()

    def end(self, units: int, *, less: float = 0.0) -> None:
        """`units` are the real tokens, texts or jobs of the round. `less` is time that does not count."""
        seconds, self.done = now() - self._started - less, self.done + 1
        print(json.dumps({"seconds": seconds, "units": units, "megabytes": peak_megabytes()}), flush=True)
        if self.done == self.rounds:
            sys.stdin.read()  # shutting down now would disturb the others' last round
            raise SystemExit
