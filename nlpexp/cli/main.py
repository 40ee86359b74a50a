"""`nlpexp COMMAND key=value ...`: finds the command, and turns failures into messages and exit statuses."""

import gc
import importlib
import os
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import nlpexp
from nlpexp.cli.console import show_log
from nlpexp.cli.process import collect_old_objects_seldom
from nlpexp.errors import SIGPIPE, ConfigError, Stopped, UserError, WorkerFailed, exit_status, suggest

COMMANDS = {
    "train": "train, select on dev, save and score; -m sweeps",
    "check": "check config and data without loading weights",
    "prepare": "build the cache and show the first encoded examples",
    "suspects": "rank the training rows whose labels are most likely wrong",
    "evaluate": "score a saved run on a labelled file",
    "predict": "write a saved run's predictions for a file",
    "suggest": "choose the inputs that are most worth labelling next",
    "align": "give each word of a known transcript its times, or cut recordings into clips to train on",
    "lm": "build an n-gram language model for speech from plain text",
    "index": "embed notes into an index, add them to it, or remove some",
    "search": "find an index's nearest notes for a query or a file",
    "export": "write a saved run for plain transformers or ONNX Runtime, and check it",
    "report": "compare a sweep's systems, and write tables and a page",
    "runs": "list the runs under a folder, with their state and score",
    "serve": "serve saved runs over HTTP, on one copy of their base model",
    "doctor": "show the versions, devices, precision and attention that a run would use, and what is missing",
}


def main(*leading: str) -> NoReturn:
    collect_old_objects_seldom()
    try:
        try:
            code = run([*leading, *sys.argv[1:]])
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # the reader has had enough, as `head` has
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the interpreter flushes once more
        code = exit_status(Stopped(SIGPIPE))
    gc.freeze()  # or the interpreter spends seconds freeing what the system takes back anyway
    sys.exit(code)


def train() -> NoReturn:
    main("train")


def run(arguments: Sequence[str]) -> int:
    """Run a command line, and return its exit status."""
    # torchrun and deepspeed may add this; the same number is in the environment.
    arguments = [item for item in arguments if not item.startswith(("--local_rank=", "--local-rank="))]
    if arguments and arguments[0] in ("-sc", "--shell-completion"):  # as Hydra's script for the shell calls it
        arguments = ["train", *arguments]
    try:
        if not arguments or arguments[0] in ("-h", "--help"):
            print("usage: nlpexp COMMAND [key=value ...]\n")
            print("\n".join(f"  {name:9} {summary}" for name, summary in COMMANDS.items()))
            print("\n`nlpexp COMMAND --help` lists a command's keys.")
        elif arguments[0] == "--version":
            print(nlpexp.__version__)
        elif arguments[0] not in COMMANDS:
            raise ConfigError(f"There is no command '{arguments[0]}'. {suggest(arguments[0], COMMANDS)}")
        else:
            with show_log():
                importlib.import_module(f"nlpexp.cli.commands.{arguments[0]}").main(arguments[1:])
    except (UserError, WorkerFailed, Stopped, KeyboardInterrupt) as error:
        if int(os.environ.get("LOCAL_RANK", 0)):
            time.sleep(3)  # under torchrun the first worker usually has the same to say, and its exit ends this one
        if getattr(error, "signum", None) != SIGPIPE:
            print(message(error), file=sys.stderr, flush=True)
        return exit_status(error)
    return 0


def message(error: BaseException) -> str:
    if isinstance(error, Stopped) and error.step is not None:
        return f"Stopped after update {error.step}, with a checkpoint. Run the same command to go on."
    return "Stopped." if isinstance(error, Stopped | KeyboardInterrupt) else f"error: {error}"
