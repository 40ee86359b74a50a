"""Hands a command's work to a launcher."""

import importlib
import sys
from typing import Any

from nlpexp.launch.base import Job
from nlpexp.runs import nodes


def launch(command: str, arguments: dict[str, Any], launcher: dict[str, Any]) -> None:
    """Call the command's `work(arguments, world, engine)` on each process."""
    work = importlib.import_module(f"nlpexp.cli.{command}").work
    job = Job(
        run=lambda world, engine: work(arguments, world, engine),
        payload={"command": command, "arguments": arguments, "launcher": launcher, "path": sys.path},
        worker=[sys.executable, "-P", "-m", "nlpexp.cli.worker"],
    )
    nodes.build({"launcher": launcher}, "launcher").launch(job)
