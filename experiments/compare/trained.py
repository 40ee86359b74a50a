"""What each tool hands back. This is imported in their environments, so it needs the standard library alone."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Trained(NamedTuple):
    predict: Callable[[list[Any]], list[Any]]
    """Texts to labels, or lists of words to lists of BIO tags."""
    size: Callable[[], int]
    """Bytes of the whole model, its base included."""


def bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
