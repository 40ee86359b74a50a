"""Writing files so that a kill or a full disk leaves either the old version or the new one."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from nlpexp.errors import RunError


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a place to write a file or folder. It becomes `path` once the block has ended and the bytes are on disk."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            remove(partial)
            yield partial
            for item in [*partial.rglob("*"), partial] if partial.is_dir() else [partial]:
                _sync(item)
            if partial.is_dir():
                remove(path)
            partial.replace(path)
            _sync(path.parent)
    finally:
        remove(partial)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise RunError(
            f"{path} cannot be written: {error}. What was saved before is intact. "
            "Free some space or mend the path, then run the same command again."
        ) from error


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_text(path: Path, text: str) -> None:
    with staged(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, ensure_ascii=False, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise RunError(f"{path} is missing or damaged: {error}") from error
