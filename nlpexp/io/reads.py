"""Keeps a command from replacing a file that it reads. Whatever finds an input says so here."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from nlpexp.errors import ConfigError

_AT_STAKE: ContextVar[dict[tuple[int, int], Path] | None] = ContextVar("at_stake", default=None)


def _identity(path: Path) -> tuple[int, int] | None:
    """Equal under any name or link."""
    with suppress(OSError, ValueError):
        if path.is_file():
            return (state := path.stat()).st_dev, state.st_ino
    return None


@contextmanager
def about_to_replace(paths: Iterable[Path]) -> Iterator[None]:
    """While active, reading one of these files is an error."""
    found = {identity: path for path in paths if (identity := _identity(path))}
    token = _AT_STAKE.set((_AT_STAKE.get() or {}) | found)
    try:
        yield
    finally:
        _AT_STAKE.reset(token)


def note_read(paths: Iterable[Path]) -> None:
    """`paths` is not even listed unless some output exists already."""
    if not (at_stake := _AT_STAKE.get()):
        return
    for path in paths:
        if (identity := _identity(path)) and (output := at_stake.get(identity)):
            raise ConfigError(
                f"The output {output} is the input itself: this command reads {path}. Name another output."
            )
