"""The ways a command can end other than well."""

import difflib
import importlib
import signal
from collections.abc import Iterable
from types import ModuleType


class UserError(Exception):
    """Says what was found, where, and what to change. Shown without a traceback, with exit status 2."""


class ConfigError(UserError):
    """A key, a value or a combination of them cannot work."""


class MissingHead(ConfigError):
    """The model has no head of the kind that is asked for."""


class DataError(UserError):
    """An input file or row cannot be used."""


class RunError(UserError):
    """A run folder is missing, damaged, busy or belongs to other settings."""


class DataChanged(RunError):
    """A run folder holds the same settings, trained on other data."""


class TrainingError(UserError):
    """Training cannot go on with these settings."""


class Diverged(TrainingError):
    """The loss or its gradient is no longer a number."""


class WorkerFailed(Exception):
    """Another process of the job has failed. The message is its account."""


class Stopped(Exception):
    """The run stopped on a signal and can be resumed."""

    def __init__(self, signum: int, step: int | None = None) -> None:
        super().__init__(int(signum), step)
        self.signum, self.step = int(signum), step


SIGPIPE = 13  # which Windows has no name for


def exit_status(error: BaseException) -> int:
    if isinstance(error, Stopped | KeyboardInterrupt):
        return 128 + getattr(error, "signum", signal.SIGINT)
    return 2 if isinstance(error, UserError) else 1


def suggest(word: str, choices: Iterable[str]) -> str:
    """A closing sentence for a message: the nearest choice, or else all of them."""
    names = sorted(choices)
    near = difflib.get_close_matches(word, names, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(names)}."


def import_extra(module: str, *, extra: str, needed_by: str) -> ModuleType:
    """Import an optional dependency, or name the packages to install.

    Never the extra itself: on a public index, the name nlpexp is someone else's.
    """
    try:
        return importlib.import_module(module)
    except Exception as error:  # a broken native install raises all sorts, not only ImportError
        from nlpexp.requirements import requirements

        packages = " ".join(f'"{need.name}{need.specifier}"' for need in requirements()[extra])
        raise ConfigError(
            f"{needed_by} needs {module}, which cannot be imported ({error}). Install it with: pip install {packages}"
        ) from error
