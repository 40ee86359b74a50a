"""Keeps the cache folder to a size, by removing what was used longest ago.

A process that uses the folder holds a lock on a file of its own in `in-use/`, and touches each entry that it uses.
Whatever was touched since the oldest of those locks was taken may be needed, and stays.
"""

import os
import re
import threading
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from nlpexp.errors import ConfigError

VARIABLE, USUAL_GIGABYTES = "NLPEXP_CACHE_GB", 20
IN_USE = "in-use"

_KEY = "[0-9a-f]{32}"
# By folder, the names of all that nlpexp writes there. The files of one entry agree in the first group.
_NAMES = {
    "": rf"({_KEY}|(?:ranking|transr)-{_KEY}[\d-]*-[0-9a-f]{{16}})\.(?:arrow|safetensors|json|lock|partial)",
    "choices": rf"({_KEY}-[0-9a-f]{{16}})\.(?:safetensors|json|lock)",
    "layers": rf"({_KEY})\.safetensors",
    "starts": rf"({_KEY})\.safetensors",
    "features": rf"({_KEY})\.safetensors",
    "audio": "([0-9a-f]{64})",
    "given/" + "[0-9a-f]" * 16: r"(train|dev|test|unlabelled)\.jsonl",
}

_HELD: dict[Path, BaseFileLock] = {}
_ONE_THREAD = threading.RLock()


def budget() -> int:
    """In bytes."""
    given = os.environ.get(VARIABLE) or USUAL_GIGABYTES
    with suppress(ValueError, OverflowError):
        if (size := int(float(given) * 2**30)) >= 0:
            return size
    raise ConfigError(f"${VARIABLE} is {given!r}. Set it to a number of gigabytes, such as {USUAL_GIGABYTES}.")


def touch(file: Path) -> None:
    with suppress(OSError):  # it is not written yet, or is another user's
        os.utime(file)


def note_use(folder: Path, file: Path) -> None:
    """This process needs that file of the cache `folder` from now on, whether or not it is there yet."""
    with _ONE_THREAD:
        is_first = folder.absolute() not in _HELD
        if is_first:
            with suppress(OSError), _turn(folder):  # where nothing can be written, nothing is removed
                lock = FileLock(folder.absolute() / IN_USE / f"{uuid.uuid4().hex}.lock", thread_local=False)
                lock.acquire()
                _HELD[folder.absolute()] = lock
        touch(file)
        if is_first:
            prune(folder)


def end_use() -> None:
    """For a process that goes on after its runs have ended."""
    with _ONE_THREAD:
        while _HELD:
            _HELD.popitem()[1].release()


def prune(folder: Path) -> None:
    limit = budget()
    with suppress(OSError), _ONE_THREAD, _turn(folder):
        since, entries = _in_use_since(folder), sorted(_entries(folder))
        size = sum(own for _, own, _ in entries)
        for _, own, files in entries:
            with suppress(OSError):
                if size > limit and _last_use(files) < since:
                    for file in files:
                        file.unlink()
                    size -= own


@contextmanager
def _turn(folder: Path) -> Iterator[None]:
    (folder / IN_USE).mkdir(parents=True, exist_ok=True)
    with FileLock(folder / IN_USE / "turn"):
        yield


def _in_use_since(folder: Path) -> float:
    """Also removes the locks of processes that have ended."""
    since = float("inf")
    for file in (folder / IN_USE).glob("[0-9a-f]" * 32 + ".lock"):
        try:
            with FileLock(file, timeout=0):
                pass
            file.unlink(missing_ok=True)
        except Timeout:
            since = min(since, file.stat().st_mtime_ns)
    return since


def _last_use(files: list[Path]) -> int:
    return max(file.stat().st_mtime_ns for file in files)


def _entries(folder: Path) -> Iterator[tuple[int, int, list[Path]]]:
    """When each was last used, its size, and its files."""
    found: dict[Path, list[Path]] = defaultdict(list)
    for place, pattern in _NAMES.items():
        for file in folder.glob(f"{place}/*".lstrip("/")):
            if (match := re.fullmatch(pattern, file.name)) and not (file.is_symlink() or file.parent.is_symlink()):
                found[file.with_name(match[1])].append(file)
    for stem, files in found.items():
        # Others name their files by a digest too. Ours at the top come with a lock.
        if stem.parent != folder or (len(files) > 1 and any(file.suffix == ".lock" for file in files)):
            with suppress(OSError):
                yield _last_use(files), sum(file.stat().st_size for file in files), files
