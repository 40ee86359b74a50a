"""Hands a command's work to a launcher."""

import importlib
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nlpexp.cli.process import tune_for_batches
from nlpexp.launch.base import Job
from nlpexp.runs import nodes


def submit(
    command: str,
    arguments: dict[str, Any],
    launcher: dict[str, Any],
    forked_worker: Callable[[str], None] | None = None,
) -> Callable[[], None]:
    """Calling the result has the command's `work(arguments, world, engine)` done on each process."""
    tune_for_batches()
    work = importlib.import_module(f"nlpexp.cli.{command}").work
    job = Job(
        run=lambda world, engine: work(arguments, world, engine),
        payload={"command": command, "arguments": arguments, "launcher": launcher, "path": sys.path},
        worker=[sys.executable, "-P", "-m", "nlpexp.cli.worker"],
        folder=Path(arguments.get("run_dir", ".")),
        forked_worker=forked_worker,
    )
    return nodes.build({"launcher": launcher}, "launcher").submit(job)
