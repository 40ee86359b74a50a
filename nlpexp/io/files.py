"""Writing files so that a kill or a full disk leaves either the old version or the new one.

These functions replace what they find, so they are for the cache and for folders that are being staged. A folder that
the user names is written through `owned`, and a file through `outputs`.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from nlpexp.errors import RunError, UserError
from nlpexp.io.reads import note_read

SCRATCH = ".nlpexp."
"""The start of every name that nlpexp uses for itself."""


@contextmanager
def staged(path: Path, commit: Callable[[Path, Path], object] = Path.replace) -> Iterator[Path]:
    """Yield a place to write a file or folder. It becomes `path` once the block has ended and the bytes are on disk."""
    partial = path.with_name(f"{SCRATCH}{path.name[:100]}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            remove(partial)
            mode = _usual_mode(partial)
            yield partial
            for item in [*partial.rglob("*"), partial] if partial.is_dir() else [partial]:
                if item.is_file():  # safetensors makes its files private
                    with suppress(PermissionError):  # on a file system without modes
                        item.chmod(mode)
                sync(item)
            commit(partial, path)
            sync(path.parent)
    finally:
        with suppress(OSError):
            remove(partial)


def _usual_mode(free: Path) -> int:
    """Of a new file here. The umask cannot be read without setting it."""
    free.touch()
    mode = free.stat().st_mode & 0o777
    free.unlink()
    return mode


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # tokenizers reports a failed write as a bare Exception.
        is_write_error = isinstance(error, OSError | SafetensorError) or "os error" in str(error)
        if isinstance(error, UserError) or not is_write_error:
            raise
        raise RunError(
            f"{path} cannot be written: {error}. What was saved before is intact. "
            "Free some space or mend the path, then run the same command again."
        ) from error


@contextmanager
def turn_at(path: Path) -> Iterator[None]:
    """Wait for other commands at this folder, where the system can lock it. No lock file is left."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def sync(path: Path) -> None:
    on_windows = os.name == "nt"  # which cannot open a folder, or flush a file that is only open for reading
    if on_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if on_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2) + "\n"


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json_text(value))


def read_json(path: Path) -> Any:
    note_read([path])
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RunError(f"{path} is missing or damaged: {error}") from error
